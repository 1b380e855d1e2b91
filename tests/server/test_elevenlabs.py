"""ElevenLabs' routes and sockets. Its real clients are in tests/integrations."""

import base64
import io
import itertools
import json
import wave

import av
import pytest
import websockets

from streamtts.server.protocols.elevenlabs.fields import OUTPUTS
from streamtts.server.protocols.elevenlabs.http import MAX_TIMED_CHARS
from tests.recordings import play
from tests.server.vendors import elevenlabs, elevenlabs_socket, http, post
from tests.server.wire import LONG_TEXT
from tests.serving import eventually


@pytest.fixture
async def socket(fake):
    async with elevenlabs_socket(fake) as socket:
        yield socket


@pytest.mark.parametrize("name", OUTPUTS)
def test_each_format_is_what_its_name_says(fake, name):
    """The text is a tenth of a second of silence, which needs no model."""
    data = post(fake, elevenlabs("👍", output_format=name)).content
    codec, rate, *kbits = name.split("_")
    if raw := {"pcm": b"\0\0", "ulaw": b"\xff", "alaw": b"\xd5"}.get(codec):
        assert data == raw * (int(rate) // 10)
        return
    with av.open(io.BytesIO(data)) as container:
        audio = container.streams.audio[0]
        assert (audio.codec.canonical_name, audio.rate) == (codec.replace("wav", "pcm_s16le"), int(rate))
        assert codec != "mp3" or audio.bit_rate == int(kbits[0]) * 1000


@pytest.mark.parametrize("route", ["/with-timestamps", "/stream/with-timestamps"])
def test_the_timed_characters_spell_the_callers_text_and_lie_within_its_audio(fake, route):
    text = ' **Pay** $5,\n\n<break time="0.1s"/> "café" 👍 '
    response = post(fake, elevenlabs(text, route=route, output_format="pcm_48000"))
    lines = [json.loads(line) for line in response.text.splitlines()]
    seconds = sum(len(base64.b64decode(line["audio_base64"])) for line in lines) / 96000
    timed = [row for line in lines if line["alignment"] for row in zip(*line["alignment"].values())]
    assert "".join(character for character, _, _ in timed) == text
    edges = [edge for _, start, end in timed for edge in (start, end)]
    assert edges == sorted(edges) and seconds / 2 < edges[-1] <= seconds + 0.001


def test_a_whole_file_larger_than_the_spool_states_its_length_alone_or_in_json(fake):
    request = {"route": "", "text": '<break time="3s"/>' * 4, "output_format": "wav_48000"}
    plain = post(fake, elevenlabs(**request))
    wrapped = post(fake, elevenlabs(**request | {"route": "/with-timestamps"})).json()["audio_base64"]
    assert int(plain.headers["content-length"]) > 1 << 20
    for data in (plain.content, base64.b64decode(wrapped, validate=True)):
        with wave.open(io.BytesIO(data)) as file:
            assert 44 + 2 * file.getnframes() == len(data) == len(plain.content)


@pytest.mark.parametrize(
    ("fields", "code", "named"),
    [
        ({"voice": "nobody"}, "unknown_voice", "voice"),
        ({"text": " "}, "invalid_request", "text"),
        ({"output_format": "mp3_1_1"}, "invalid_request", "output_format"),
        ({"voice_settings": {"speed": 5}}, "invalid_request", "voice_settings.speed"),
    ],
)
@pytest.mark.parametrize("route", ["", "/stream", "/with-timestamps", "/stream/with-timestamps"])
def test_a_refusal_is_a_400_in_elevenlabs_shape(fake, route, fields, code, named):
    response = post(fake, elevenlabs(route=route, **fields))
    assert (response.status_code, response.json()["detail"]["status"]) == (400, code)
    assert named in response.json()["detail"]["message"]


def test_only_a_text_with_timestamps_has_a_limit_of_its_own(fake):
    text = "👍".ljust(MAX_TIMED_CHARS + 1)
    assert post(fake, elevenlabs(text, route="/with-timestamps")).json()["detail"]["status"] == "too_long"
    assert post(fake, elevenlabs(text)).status_code == 200


def test_voices_are_listed_searched_and_found(fake):
    with http(fake) as client:
        assert [voice["voice_id"] for voice in client.get("/v1/voices").json()["voices"]] == list(fake.model.voices)
        assert client.get("/v2/voices?search=SLO").json()["voices"] == [client.get("/v1/voices/slow").json()]
        assert client.get("/v1/voices/nobody").json()["detail"]["status"] == "not_found"


async def test_stream_input_speaks_one_file_across_a_flush_and_then_closes(fake):
    async with elevenlabs_socket(fake, "stream-input", output_format="mp3_22050_32") as socket:
        for text in [" ", "Hel", "lo "]:
            await socket.send(text=text)
        await socket.send(text="there ", flush=True)
        await socket.until(None, "audio")
        await socket.send(text="friend. ")
        await socket.send(text="")
        assert await socket.close_code() == 1000
    assert socket.received[-1]["isFinal"] and not socket.received[-1]["audio"]
    assert socket.characters(None).split() == ["Hello", "there", "friend."]
    assert len(play(socket.audio(None), 8000)) > 8000


@pytest.mark.parametrize(("voice", "text", "code"), [("nobody", " ", "unknown_voice"), ("slow", 5, "invalid_request")])
async def test_stream_input_ends_a_failure_with_a_message_and_1008(fake, voice, text, code):
    async with elevenlabs_socket(fake, "stream-input", voice) as socket:
        await socket.send(text=text)
        assert await socket.close_code() == 1008
    assert [message["error"] for message in socket.received] == [code]


async def test_a_bad_query_is_refused_in_the_handshake(fake):
    with pytest.raises(websockets.InvalidStatus) as refusal:
        async with elevenlabs_socket(fake, auto_mode="maybe"):
            pass
    assert "auto_mode" in json.loads(refusal.value.response.body)["detail"]["message"]


async def test_pipecats_whole_sentences_keep_their_contexts_and_their_times(fake):
    async with elevenlabs_socket(fake, auto_mode="true") as socket:
        for context_id, text in itertools.product("ab", [" ", "Oh no.", "", "It is."]):
            await socket.send(context_id=context_id, text=text)
        await socket.send(text="")
        for context_id in "ab":
            await socket.send(context_id=context_id, flush=True)
        await socket.send(context_id="a", close_context=True)
        await socket.send(close_socket=True)
        assert await socket.close_code() == 1000
    assert not socket.of(None)
    for context_id in "ab":
        assert socket.characters(context_id).split() == ["Oh", "no.", "It", "is."]
        assert [message["isFinal"] for message in socket.of(context_id)][-2:] == [None, True]
        offset_ms = 0
        for message in socket.of(context_id, "alignment"):
            starts, durations = message["alignment"]["charStartTimesMs"], message["alignment"]["charDurationsMs"]
            offset_ms += starts[-1] + durations[-1]
        assert 500 < offset_ms <= len(socket.audio(context_id)) / 32 + 1


@pytest.mark.parametrize("flushed", [False, True])
async def test_a_close_with_no_flush_or_a_second_close_stops_at_once_and_frees_the_id(fake, socket, flushed):
    requests = fake.model.requests
    with fake.model.gate() as gate:
        gate.allow(2)
        await socket.send(context_id="a", text=LONG_TEXT, flush=flushed)
        await socket.until("a", "audio")
        for _ in range(1 + flushed):
            await socket.send(context_id="a", close_context=True)
        await socket.until("a", "isFinal")
    await eventually(fake.is_idle)
    assert len(requests) == 1
    socket.received.clear()
    await socket.send(context_id="a", close_context=True)
    await socket.send(context_id="a", text="Bye.", flush=True, close_context=True)
    await socket.until("a", "isFinal")
    assert socket.characters("a") == "Bye. "


async def test_a_failed_context_gets_one_error_and_the_rest_of_its_reply_is_not_spoken(socket):
    await socket.send(context_id="a", text=" ", voice_settings={"speed": 9})
    await socket.send(context_id="a", text="Lost. ")
    await socket.send(context_id="a", flush=True)
    await socket.send(context_id="a", close_context=True)
    await socket.send(context_id="a", text="Again.", flush=True, close_context=True)
    await socket.until("a", "isFinal")
    (error,) = socket.of("a", "error")
    assert "speed" in error["message"]
    assert socket.characters("a") == "Again. "
