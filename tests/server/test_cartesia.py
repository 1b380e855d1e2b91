"""Cartesia's websocket, server-sent events and voices."""

import base64
import json

import pytest

from streamtts.server.protocols import cartesia
from streamtts.session.service import Service
from tests.fake import failing, fake_server
from tests.server.vendors import RAW, cartesia_socket, http
from tests.server.wire import LONG_TEXT, SENTENCE
from tests.serving import eventually


@pytest.fixture
async def socket(fake):
    async with cartesia_socket(fake) as socket:
        yield socket


async def test_contexts_share_a_socket_and_each_keeps_the_settings_of_its_first_message(socket):
    await socket.send("wide", "Hel", more=True, output_format=RAW | {"encoding": "pcm_f32le", "sample_rate": 48000})
    await socket.send("phone", "Hello.", output_format=RAW | {"encoding": "pcm_mulaw", "sample_rate": 8000})
    await socket.send("wide", "lo.", more=True)
    assert (await socket.ending("phone"))["reason"] == "stop"
    await socket.send("wide", voice="nobody", output_format=None)
    assert (await socket.ending("wide"))["reason"] == "stop"
    assert len(socket.audio("wide")) / (48000 * 4) == pytest.approx(len(socket.audio("phone")) / 8000, abs=1 / 8000)
    assert socket.audio("phone")
    assert not socket.of("phone", "timestamps")


async def test_words_come_no_later_than_their_audio_so_a_barge_in_keeps_what_was_heard(fake, socket):
    with fake.model.gate() as gate:
        await socket.send("a", LONG_TEXT, add_timestamps=True)
        gate.allow(4)
        while len(socket.audio("a")) < 24000:
            await socket.until("a", "chunk")
        await socket.cancel("a")
        await socket.sync()
    heard_s = 0.0
    for message in socket.of("a"):
        if message["type"] == "chunk":
            heard_s += len(base64.b64decode(message["data"])) / 48000
        else:
            assert min(message["word_timestamps"]["start"]) >= heard_s - 1e-3
    words = socket.words("a")
    assert 0 < len(words) < len(SENTENCE.split())
    assert words == SENTENCE.split()[: len(words)]


async def test_a_cancel_stops_at_once_sends_nothing_more_and_frees_the_id(fake, socket):
    requests = fake.model.requests
    with fake.model.gate(1):
        await socket.send("a", LONG_TEXT)
        await socket.until("a", "chunk")
        await socket.cancel("a")
        await socket.cancel("never opened")
        await socket.send("a", "Goodbye.", add_timestamps=True)
        await socket.send("b", LONG_TEXT)
        await socket.cancel("b")
        await socket.sync()
    await socket.ending("a")
    await eventually(fake.is_idle)
    await socket.sync()
    assert socket.words("a") == ["Goodbye."]
    assert len(socket.of("a", "done")) == 1
    assert not socket.of("b", "done", "error") + socket.of("never opened")
    assert len(requests) < 10


async def test_a_flush_speaks_what_is_buffered_and_is_counted(socket):
    for flush_id, text in enumerate(["Hello", " there"], 1):
        await socket.send("a", text, more=True, flush=True)
        assert (await socket.until("a", "flush_done"))["flush_id"] == flush_id
        assert socket.of("a", "chunk")[-1]["flush_id"] == flush_id
    await socket.send("a", " ")
    assert (await socket.ending("a"))["type"] == "done"


@pytest.mark.parametrize("delay_ms", [0, 5000, None])
async def test_sentences_sent_with_no_space_between_them_stay_apart(socket, delay_ms):
    for text in ["Oh no.", "It is.", "Yes."]:
        await socket.send("a", text, more=text != "Yes.", max_buffer_delay_ms=delay_ms, add_timestamps=True)
    await socket.ending("a")
    assert socket.words("a") == ["Oh", "no.", "It", "is.", "Yes."]


async def test_an_emoji_cut_in_half_between_two_messages_loses_no_word(socket):
    for text in ["Do not \ud83d", "\ude00 pay."]:
        await socket.send("a", text, more=not text.endswith("."), add_timestamps=True)
    await socket.ending("a")
    assert socket.words("a") == ["Do", "not", "pay."]


async def test_text_with_no_boundary_is_spoken_after_the_clients_delay(capable):
    async with cartesia_socket(capable) as socket:
        await socket.send("a", "Hello", more=True, max_buffer_delay_ms=50)
        await socket.sync()
        await capable.advance(0.04)
        assert not capable.model.requests
        await capable.advance(0.02)
        assert (await socket.until("a", "chunk"))["data"]


@pytest.mark.parametrize("size", [1, 7, 999])
async def test_cartesias_tags_are_not_read_out_wherever_the_messages_cut_them(fake, socket, size):
    requests = fake.model.requests
    text = '<emotion value="calm" />Go<break time="1s"/>to <spell>B</spell>, 👍 a<b'
    for start in range(0, len(text), size):
        await socket.send("a", text[start : start + size], more=True, add_timestamps=True)
    await socket.send("a")
    await socket.ending("a")
    assert socket.words("a") == ["Go", "to", "B,", "a<b"]
    assert not any(tag in request.text for request in requests for tag in ("emotion", "break", "spell"))


@pytest.mark.parametrize(("text", "audio"), [("", b""), (" ", b""), ("👍", bytes(4800))], ids=["", "blank", "emoji"])
async def test_a_context_with_nothing_to_say_is_done_without_the_model(fake, socket, text, audio):
    requests = fake.model.requests
    await socket.send("a", text)
    assert ((await socket.ending("a"))["type"], socket.audio("a"), requests) == ("done", audio, [])


@pytest.mark.parametrize(
    ("fields", "code", "named"),
    [
        ({"voice": "nobody"}, "unknown_voice", "voice"),
        ({"output_format": RAW | {"container": "wav"}}, "invalid_request", "container"),
        ({"max_buffer_delay_ms": -1}, "invalid_request", "max_buffer_delay_ms"),
        ({"transcript": 5}, "invalid_request", "transcript"),
    ],
)
async def test_a_failed_context_gets_one_error_and_the_rest_of_its_text_is_not_spoken(socket, fields, code, named):
    await socket.send("a", "One. ", more=True, **fields)
    error = await socket.ending("a")
    assert (error["error_code"], error["status_code"]) == (code, 400)
    assert named in error["message"]
    await socket.send("a", "Two. ", more=True)
    await socket.send("a", "Three.")
    await socket.send("a", "Again.", add_timestamps=True)
    assert (await socket.ending("a"))["type"] == "done"
    assert socket.words("a") == ["Again."]


async def test_text_after_the_end_is_the_next_reply_and_a_bad_later_message_fails_its_context(fake, socket):
    with fake.model.gate():
        for text in ("The first. And on.", "More."):
            await socket.send("a", text, add_timestamps=True)
        await socket.sync()
    assert [(await socket.ending("a"))["type"] for _ in range(2)] == ["done"] * 2
    assert socket.words("a") == ["The", "first.", "And", "on.", "More."]
    await socket.send("b", "Hello", more=True)
    await socket.send("b", more="yes")
    assert "continue" in (await socket.ending("b"))["message"]


@pytest.mark.parametrize("mistake", [{"transcript": 5}, {"continue": "no"}, {"flush": 1}], ids=str)
@pytest.mark.parametrize("before", [None, {}, {"max_buffer_delay_ms": -1}], ids=["new", "live", "failed"])
async def test_a_mistyped_final_message_frees_the_id_for_the_very_next_message(socket, before, mistake):
    if before is not None:
        await socket.send("a", "One", more=True, **before)
    await socket.send("a", **mistake)
    await socket.send("a", "Hi.", add_timestamps=True)
    await socket.until("a", "done")
    assert socket.words("a") == ["Hi."]
    assert len(socket.of("a", "error")) == 1 + bool(before)


async def test_an_engine_failure_is_an_error_and_the_socket_carries_on(fake, socket):
    fake.model.render = failing(from_index=1)
    await socket.send("a", LONG_TEXT)
    error = await socket.ending("a")
    assert (error["error_code"], error["status_code"]) == ("internal", 500)
    await socket.send("b", "Hello.")
    assert (await socket.ending("b"))["type"] == "done"


async def test_a_dropped_socket_cancels_its_contexts(fake, socket):
    await socket.send("a", LONG_TEXT * 100)
    await socket.until("a", "chunk")
    socket.websocket.transport.abort()
    assert await eventually(fake.is_idle)


async def test_only_livekit_is_paced_and_it_is_never_left_in_silence(monkeypatch):
    opened, open_turn = [], Service.open
    monkeypatch.setattr(Service, "open", lambda *arguments: opened.append(arguments[1]) or open_turn(*arguments))
    with fake_server() as server:
        async with cartesia_socket(server) as socket:
            await socket.send("a", more=True)
            await socket.sync()
            async with cartesia_socket(server, user_agent_header="LiveKit Agents Cartesia Plugin/1.8.9") as livekit:
                await livekit.send("a", more=True)
                await livekit.sync()
                for _ in range(3):
                    await server.advance(cartesia.speech.HEARTBEAT_S)
                    beat = await livekit.until("a", "timestamps")
                    assert beat["word_timestamps"] == {"words": [], "start": [], "end": []}
            await socket.sync()
    assert [options.paced for options in opened] == [False, True]
    assert not socket.of("a")


async def test_server_sent_events_are_the_sockets_messages(fake, socket):
    await socket.send("a", "Hello.", add_timestamps=True)
    await socket.ending("a")
    body = {"transcript": "Hello.", "output_format": RAW, "seed": 1, "context_id": "b", "add_timestamps": True}
    with http(fake) as client:
        blocks = client.post("/tts/sse", json=body).text.split("\n\n")
    socket.received += [json.loads(block.removeprefix("data: ")) for block in blocks if block]
    assert (socket.words("b"), len(socket.audio("b"))) == (["Hello."], len(socket.audio("a")))
    assert socket.of("b")[-1] == socket.of("a")[-1] | {"context_id": "b"}


@pytest.mark.parametrize(
    ("query", "names", "has_more"),
    [
        ("", "default fast slow", False),
        ("limit=2", "default fast", True),
        ("limit=2&starting_after=fast", "slow", False),
        ("starting_after=slow", "", False),
        ("limit=1&ending_before=slow", "fast", True),
        ("q=S&is_owner=false", "fast slow", False),
        ("is_owner=true", "", False),
    ],
)
def test_voices_come_in_pages(fake, query, names, has_more):
    with http(fake) as client:
        page = client.get(f"/voices?{query}").json()
    assert ([voice["id"] for voice in page["data"]], page["has_more"]) == (names.split(), has_more)
