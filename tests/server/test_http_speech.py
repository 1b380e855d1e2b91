"""OpenAI's route, and what every vendor's HTTP routes have in common."""

import base64
import io
import json
from functools import partial
from http.client import HTTPConnection

import av
import httpx
import numpy as np
import pytest
import soxr

from streamtts.link.speech import Sampling
from tests.fake import failing, fake_server
from tests.recordings import play, similarity
from tests.server.vendors import RAW, cartesia, elevenlabs, http, openai, post, refusal, stream
from tests.server.wire import LONG_TEXT, is_voice
from tests.serving import wait_until

MP3 = {"container": "mp3", "sample_rate": 44100, "bit_rate": 128000}
PROTOCOLS = pytest.mark.parametrize("protocol", [openai, cartesia, elevenlabs])
BODIES = {
    "pcm": openai,
    "mp3": partial(openai, response_format="mp3"),
    "sse": partial(openai, stream_format="sse"),
    "cartesia": cartesia,
    "cartesia-wav": partial(cartesia, output_format=RAW | {"container": "wav"}),
    "cartesia-sse": lambda *text, **fields: ("/tts/sse", cartesia(*text, **fields)[1]),
    "elevenlabs-lines": partial(elevenlabs, route="/stream/with-timestamps", output_format="mp3_22050_32"),
}
EVERY_BODY = pytest.mark.parametrize("protocol", BODIES.values(), ids=BODIES)


@pytest.fixture
def plain(fake):
    """Two sentences, as any other format must sound."""
    return play(post(fake, openai("Hello. Yes.", response_format="wav")).content, 24000)


def events(body):
    return [json.loads(block.removeprefix(b"data: ")) for block in body.split(b"\n\n") if block]


@pytest.mark.parametrize(
    ("format", "media_type", "codec"),
    [
        (None, "audio/mpeg", "mp3"),
        ("opus", "audio/ogg", "opus"),
        ("aac", "audio/aac", "aac"),
        ("flac", "audio/flac", "flac"),
    ],
)
def test_each_openai_format_is_one_file_of_the_whole_reply(fake, plain, format, media_type, codec):
    response = post(fake, openai("Hello. Yes.", response_format=format))
    assert response.headers["content-type"] == media_type
    with av.open(io.BytesIO(response.content)) as container:
        assert container.streams.audio[0].codec.canonical_name == codec
    heard = play(response.content, 24000)
    assert 0 <= len(heard) - len(plain) < 2700
    assert similarity(heard, plain) > 0.95


@pytest.mark.parametrize(
    "output",
    [
        {"container": "wav", "encoding": "pcm_f32le", "sample_rate": 48000},
        {"container": "wav", "encoding": "pcm_mulaw", "sample_rate": 8000},
        {"container": "wav", "encoding": "pcm_alaw", "sample_rate": 22050},
        MP3,
        {"container": "mp3", "encoding": "pcm_f32le", "sample_rate": 8000, "bit_rate": 192000},
    ],
    ids=str,
)
def test_a_cartesia_file_has_the_rate_that_it_announces(fake, plain, output):
    data = post(fake, cartesia("Hello. Yes.", output_format=output)).content
    with av.open(io.BytesIO(data)) as container:
        assert container.streams.audio[0].rate == output["sample_rate"]
    assert similarity(play(data, 8000), soxr.resample(plain, 24000, 8000)) > 0.95


def test_pcm_is_24_khz_whatever_the_models_rate(fake):
    info = fake.model.info
    samples = len(post(fake, cartesia(output_format=RAW | {"sample_rate": info.sample_rate})).content) // 2
    for model_rate in (24000, 44100, 48000):
        with fake_server(info={"sample_rate": model_rate}) as server:
            response = post(server, openai())
        assert (len(response.content), response.headers["x-sample-rate"]) == (
            2 * round(samples / model_rate * 24000),
            "24000",
        )


def test_server_sent_events_carry_the_file_and_then_done(fake):
    response = post(fake, openai(response_format="wav", stream_format="sse"))
    assert response.headers["content-type"].startswith("text/event-stream")
    *deltas, done = events(response.content)
    assert ({delta["type"] for delta in deltas}, done["type"]) == ({"speech.audio.delta"}, "speech.audio.done")
    carried = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)[44:]
    assert carried == post(fake, openai()).content


@PROTOCOLS
def test_our_options_reach_the_model_and_unknown_or_null_fields_do_not_matter(fake, protocol):
    requests = fake.model.requests
    options = {"seed": 7, "temperature": 0.5, "top_k": 9, "top_p": 0.8}
    extras = {"language": None, "reference": None, "anything": [1], "voice": {"id": "slow"}}
    speeds = {"speed": 2, "generation_config": {"speed": 2}, "voice_settings": {"speed": 2, "stability": 0.5}}
    post(fake, protocol(**speeds, **options, **extras)).raise_for_status()
    assert (requests[0].sampling, requests[0].speed) == (Sampling(**options), 2)
    assert is_voice(requests[0].reference, fake.model.voices["slow"])


def test_instructions_are_the_description_only_for_a_model_that_takes_one(fake, capable):
    for server, given, description in [(fake, "Calm.", ""), (capable, "Calm.", "Calm."), (capable, "None", "")]:
        post(server, openai(instructions=given)).raise_for_status()
        assert server.model.requests[-1].description == description


@pytest.mark.parametrize(
    ("request_", "language"),
    [
        (openai(language="English"), "en"),
        (openai(language="Auto"), None),
        (openai(language=5), None),
        (cartesia(language="en"), "en"),
        (cartesia(language="en", locale="en-GB"), "en-GB"),
        (elevenlabs(language_code="en"), "en"),
        (elevenlabs(output_format="pcm_8000&language_code=en-US"), "en-US"),
    ],
)
def test_each_vendors_field_for_the_language_reaches_the_model(fake, request_, language):
    requests = fake.model.requests
    post(fake, request_).raise_for_status()
    assert requests[0].language == language


def test_each_vendors_fields_for_volume_and_speed_take_effect(fake):
    def heard(request):
        return np.frombuffer(post(fake, request).content, "<i2").astype(float)

    plain = heard(openai())
    for request in (openai(volume_multiplier=0.5), cartesia(generation_config={"volume": 0.5}), elevenlabs(volume=0.5)):
        assert heard(request).std() == pytest.approx(plain.std() / 2, rel=0.02)
    for request, speed in [(openai(speed=0.25), 0.25), (elevenlabs(voice_settings={"speed": 4}), 4)]:
        assert len(heard(request)) == pytest.approx(len(plain) / speed, rel=0.05)


@pytest.mark.parametrize("format", ["wav", "flac", "mp3", "opus"])
def test_stream_false_gives_a_file_that_states_its_length(fake, plain, format):
    response = post(fake, openai("Hello. Yes.", response_format=format, stream=False))
    assert int(response.headers["content-length"]) == len(response.content)
    with av.open(io.BytesIO(response.content)) as container:
        assert container.duration / 1e6 == pytest.approx(len(plain) / 24000, abs=0.08)
    extra = len(play(response.content, 24000)) - len(plain)
    # At this rate FFmpeg 9 leaves the decoder's delay out of an MP3's header, which puts 22 ms of silence first.
    assert abs(extra) <= 24 or (format, extra) == ("mp3", 529)


def test_a_failure_late_in_a_whole_file_is_a_500(fake):
    fake.model.render = failing(from_index=1)
    assert refusal(post(fake, openai("Hello. Goodbye.", stream=False)))[:2] == (500, "internal")


def test_open_webui_finds_the_models_and_voices(fake):
    with http(fake) as client:
        assert [model["id"] for model in client.get("/v1/audio/models").json()["models"]] == ["fake"]
        voices = client.get("/v1/audio/voices").json()["voices"]
    assert [(voice["id"], voice["name"]) for voice in voices] == [(name, name) for name in fake.model.voices]


@pytest.mark.parametrize(
    ("request_", "field"),
    [
        *[(openai(blank), "input") for blank in ("", " \n\u3000", None, 5)],
        *[(cartesia(blank), "transcript") for blank in ("", "\t", None)],
        (openai(speed=4.1), "speed"),
        (openai(speed=0.24), "speed"),
        (openai(volume=5), "volume"),
        (openai(stream="no"), "stream"),
        (openai(references=[{"vq_codes": [1]}]), "references"),
        (openai(ref_audio="AAAA", references=[{"data": "AAAA"}]), "one clip"),
        (openai(ref_audio="file:///voice.wav"), "opens no URL or path - at `$.ref_audio"),
        (openai(references=[{"audio_path": "voice.wav"}]), "opens no URL or path"),
        (cartesia(reference={"audio": "data:audio/wav,RIFF"}), "reference.audio"),
        (openai(speed=0), "speed"),
        (openai(response_format="ogg"), "response_format` must be one of mp3, opus"),
        (openai(stream_format="json"), "stream_format"),
        (openai(seed=-1), "seed"),
        (openai(temperature="hot"), "temperature"),
        (openai(top_k=1.5), "top_k"),
        (openai(voice=[1]), "voice"),
        (cartesia(top_p=0), "top_p"),
        (cartesia(voice={"mode": "embedding", "embedding": [0.1]}), "voice"),
        (cartesia(generation_config={"speed": 9}), "generation_config.speed"),
        (cartesia(output_format=None), "output_format"),
        (cartesia(output_format=RAW | {"sample_rate": 96000}), "sample_rate"),
        (cartesia(output_format=RAW | {"encoding": "mulaw"}), "encoding"),
        (cartesia(output_format=RAW | {"container": "ogg"}), "container"),
        (cartesia(output_format=MP3 | {"sample_rate": 9000}), "sample_rate"),
        (cartesia(output_format=MP3 | {"bit_rate": 1}), "bit_rate"),
    ],
)
def test_a_blank_text_or_bad_value_is_refused_by_name_and_never_reaches_the_model(fake, request_, field):
    requests = fake.model.requests
    status, code, message = refusal(post(fake, request_))
    assert (status, code, requests) == (400, "invalid_request", [])
    assert field in message


@EVERY_BODY
def test_a_refusal_that_comes_from_the_turn_is_still_a_4xx(fake, protocol):
    assert refusal(post(fake, protocol(voice="nobody")))[:2] == (400, "unknown_voice")
    assert refusal(post(fake, protocol(reference={"audio": "AAAA", "text": None})))[:2] == (400, "unsupported")
    assert refusal(post(fake, protocol("Hello there. Привет.")))[:2] == (400, "unsupported_text")
    assert refusal(post(fake, protocol("a" * (fake.config.limits.text_chars + 1))))[:2] == (400, "too_long")


@pytest.mark.parametrize("format", ["mp3", "opus", "aac", "flac", "wav"])
def test_text_with_nothing_to_say_gives_a_playable_silence_without_the_model(fake, format):
    requests = fake.model.requests
    heard = play(post(fake, openai("👍 ...", response_format=format)).content, 24000)
    assert 0 < len(heard) < 6000 and abs(heard).max() < 1e-4
    assert requests == []


@EVERY_BODY
def test_audio_comes_while_it_is_being_made_and_a_dropped_client_cancels_its_turn(fake, protocol):
    with fake.model.gate() as gate:
        gate.allow(3)
        with stream(fake, protocol(LONG_TEXT)) as response:
            assert next(response.iter_raw())
        wait_until(lambda: not fake.metric("turns_open"))
    wait_until(fake.is_idle)
    assert gate.steps < 100


@PROTOCOLS
def test_a_client_that_leaves_before_any_audio_cancels_its_turn(fake, protocol):
    path, body = protocol(LONG_TEXT)
    before = fake.metric("turns_total", outcome="disconnected")
    client = HTTPConnection(fake.url.removeprefix("http://"))
    with fake.model.gate():
        client.request("POST", path, json.dumps(body))
        wait_until(lambda: fake.model.requests)
        client.close()
        wait_until(lambda: fake.metric("turns_total", outcome="disconnected") == before + 1)


@EVERY_BODY
def test_a_failure_before_any_audio_is_a_500(fake, protocol):
    fake.model.render = failing(from_index=0)
    assert refusal(post(fake, protocol()))[:2] == (500, "internal")


@EVERY_BODY
def test_a_failure_in_the_second_sentence_breaks_the_body(fake, protocol):
    fake.model.render = failing(from_index=1)
    received = []
    with stream(fake, protocol("Hello. Goodbye.")) as response, pytest.raises(httpx.TransportError):
        for chunk in response.iter_raw():
            received.append(chunk)
    assert response.status_code == 200 and received
    if protocol is BODIES["sse"]:
        assert events(b"".join(received))[-1]["error"]["code"] == "internal"


@EVERY_BODY
def test_a_turn_that_is_stopped_from_outside_breaks_the_body(protocol):
    with fake_server() as server, server.model.gate() as gate:
        gate.allow(3)
        with stream(server, protocol(LONG_TEXT)) as response, pytest.raises(httpx.TransportError):
            server.close()
            response.read()


def test_a_full_server_answers_503_with_retry_after():
    with fake_server(limits={"turns": 1, "queued_turns": 0}) as server:
        with server.model.gate() as gate:
            gate.allow(3)
            with stream(server, openai(LONG_TEXT)):
                for protocol in BODIES.values():
                    response = post(server, protocol())
                    assert refusal(response)[:2] == (503, "overloaded")
                    assert int(response.headers["retry-after"]) > 0
        wait_until(server.is_idle)
        assert post(server, cartesia()).status_code == 200
