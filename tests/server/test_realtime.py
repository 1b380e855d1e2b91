"""OpenAI's Realtime socket. Its real client is in tests/integrations."""

import base64
import contextlib
import json

import pytest
import websockets

from streamtts.server.protocols.realtime.session import MAX_CHARS
from tests.fake import SECONDS_PER_CHAR, failing, fake_server
from tests.server.wire import LONG_TEXT, SOCKET
from tests.serving import eventually

PROMPT = "Read the text aloud, word for word."


def message(text, role="user", **fields):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}], **fields}


class Realtime:
    def __init__(self, websocket):
        self.websocket, self.received = websocket, []

    async def send(self, kind, **fields):
        await self.websocket.send(json.dumps({"type": kind, **fields}))

    async def until(self, *kinds):
        while True:
            self.received.append(event := json.loads(await self.websocket.recv()))
            if event["type"] in kinds:
                return event

    async def create(self, text=None, **fields):
        await self.send("response.create", response=fields | ({"input": [message(text)]} if text else {}))
        return (await self.until("response.created"))["response"]

    async def done(self):
        return (await self.until("response.done"))["response"]

    def deltas(self, response, kind="audio"):
        kind = f"response.output_{kind}.delta"
        return [x["delta"] for x in self.received if x["type"] == kind and x["response_id"] == response["id"]]

    def audio(self, response):
        return b"".join(map(base64.b64decode, self.deltas(response)))


@contextlib.asynccontextmanager
async def realtime(server, **options):
    async with websockets.connect(f"{server.ws_url}/v1/realtime?model=any", **SOCKET | options) as websocket:
        socket = Realtime(websocket)
        await socket.until("session.created")
        yield socket


@pytest.fixture
async def socket(fake):
    async with realtime(fake) as socket:
        yield socket


async def test_pipecats_sentences_speak_at_once_each_with_its_metadata_and_a_barge_in_cancels_one(fake, socket):
    output = {"format": {"type": "audio/pcm", "rate": 24000}, "speed": 1.0}
    session = {
        "type": "realtime",
        "instructions": PROMPT,
        "audio": {"input": {"turn_detection": None}, "output": output},
    }
    await socket.send("session.update", session=session)
    fields = {"conversation": "none", "instructions": PROMPT, "audio": {"output": {"voice": "marin"}}}
    with fake.model.gate():
        cut, kept = [
            await socket.create(x, metadata={"context_id": x[:5]}, **fields) for x in (LONG_TEXT, "Hello there.")
        ]
        await eventually(lambda: len(fake.model.requests) == 2)
        await socket.send("response.cancel", response_id=cut["id"])
        assert (await socket.done()).items() >= {"id": cut["id"], "status": "cancelled"}.items()
    assert (await socket.done()).items() >= {"status": "completed", "metadata": {"context_id": "Hello"}}.items()
    assert len(socket.audio(kept)) == round(12 * SECONDS_PER_CHAR * 48000)
    assert "".join(socket.deltas(kept, "audio_transcript")) == "Hello there."
    await socket.send("response.cancel", response_id=cut["id"], event_id="late")
    assert (await socket.until("error"))["error"].items() >= {
        "code": "response_cancel_not_active",
        "event_id": "late",
    }.items()


@pytest.mark.parametrize(("kind", "bytes_per_s"), [("audio/pcm", 48000), ("audio/pcmu", 8000), ("audio/pcma", 8000)])
async def test_items_are_read_once_in_the_sessions_format_and_speed_and_a_system_message_is_not(
    socket, kind, bytes_per_s
):
    await socket.send("session.update", session={"audio": {"output": {"format": {"type": kind}, "speed": 0.5}}})
    for item in (message("Be brief.", "system"), message("Gone.", id="gone"), message("Hello there.")):
        await socket.send("conversation.item.create", item=item)
        await socket.until("conversation.item.added")
    await socket.send("conversation.item.delete", item_id="gone")
    response = await socket.create()
    assert (await socket.done())["output"][0]["content"][0]["transcript"] == "Hello there."
    assert len(socket.audio(response)) / bytes_per_s == pytest.approx(2 * 12 * SECONDS_PER_CHAR, abs=0.02)
    await socket.send("response.create", response={"instructions": "Say hello."})
    assert "never read" in (await socket.until("error"))["error"]["message"]


async def test_truncation_stops_an_item_within_what_was_sent(fake, socket):
    with fake.model.gate(2):
        await socket.create(LONG_TEXT)
        item_id = (await socket.until("response.output_audio.delta"))["item_id"]
        await socket.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=9999)
        assert "audio_end_ms" in (await socket.until("error"))["error"]["message"]
        for ending in (["response.done"], []):
            await socket.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=100)
            assert (await socket.until("conversation.item.truncated"))["audio_end_ms"] == 100
            assert not ending or (await socket.done())["status"] == "cancelled"


@pytest.mark.parametrize(
    ("event", "code"),
    [
        ({"type": "input_audio_buffer.append", "audio": ""}, "unsupported"),
        ({"type": "session.update", "session": {"type": "transcription"}}, "unsupported"),
        ({"type": "session.update", "session": {"tools": [{}]}}, "unsupported"),
        ({"type": "response.create", "response": {"output_modalities": ["text"]}}, "unsupported"),
        ({"type": "conversation.item.create", "item": {"content": [{"type": "input_audio"}]}}, "unsupported"),
        ({"type": "conversation.item.create", "item": {"type": "function_call_output"}}, "unsupported"),
        ({"type": "conversation.item.create", "item": message("x" * (MAX_CHARS + 1))}, "too_long"),
        ({"type": "session.update", "session": {"audio": {"output": {"format": {"rate": 16000}}}}}, "invalid_request"),
        ({"type": "session.update"}, "invalid_request"),
        ({"type": 5}, "invalid_request"),
    ],
)
async def test_what_is_not_speech_gets_an_error_and_the_socket_carries_on(socket, event, code):
    await socket.websocket.send(json.dumps(event | {"event_id": "mine"}))
    assert (await socket.until("error"))["error"].items() >= {"code": code, "event_id": "mine"}.items()
    await socket.create("Hi.")
    assert (await socket.done())["status"] == "completed"


async def test_only_a_delivery_instruction_describes_the_voice_and_faults_end_the_response(capable):
    async with realtime(capable) as socket:
        for instructions in (PROMPT, f"{PROMPT}\n\nDelivery instructions: Warmly."):
            await socket.create("Hi.", instructions=instructions)
            await socket.done()
        assert [(x.text, x.description, bool(x.reference)) for x in capable.model.requests] == [
            ("Hi.", "", True),
            ("Hi.", "Warmly.", True),
        ]
        capable.model.reason = "length"
        await socket.create("Hi.")
        assert (await socket.done())["status"] == "incomplete"
        capable.model.render = failing()
        for voice, code in [("default", "internal"), ({"id": "nobody"}, "unknown_voice")]:
            await socket.create("Hi.", audio={"output": {"voice": voice}})
            assert (await socket.done())["status_details"]["error"]["code"] == code


async def test_a_browser_sends_its_key_as_a_subprotocol():
    with fake_server(api_keys=["key"]) as server:
        async with realtime(server, subprotocols=["realtime", "openai-insecure-api-key.key"]) as socket:
            assert socket.websocket.subprotocol == "realtime"
        with pytest.raises(websockets.InvalidStatus, match="401"):
            await realtime(server, subprotocols=["realtime", "openai-insecure-api-key.wrong"]).__aenter__()
