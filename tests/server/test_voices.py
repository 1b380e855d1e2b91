"""The voice routes, on a fake device that clones."""

import base64
import random
import socket

import numpy as np
import pytest

from tests.fake import fake_server
from tests.models.higgs.tiny import write_checkpoint
from tests.recordings import hum, mangle, record
from tests.server.vendors import cartesia, http, openai, post, refusal
from tests.server.wire import connect
from tests.serving import server_process, wait_until

ROUTE = "/v1/audio/voices"
FORM = {"content-type": "multipart/form-data; boundary=boundary"}
LOW, HIGH = record(hum(120, seconds=1)), record(hum(260, seconds=1))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("higgs"))


@pytest.fixture(scope="module")
def cloner():
    limits = {"voices": 2, "reference_s": 3, "upload_bytes": 500_000}
    with fake_server(voice_aliases={"nova": "desk"}, limits=limits) as server:
        yield server


@pytest.fixture
def client(cloner):
    with http(cloner) as client:
        yield client
        for name in stored(client):
            client.delete(f"{ROUTE}/{name}")


def upload(client, name="desk", audio=LOW, text="Hello."):
    # The file's name and type are wrong on purpose: only its content counts.
    return client.post(ROUTE, data={"name": name, "text": text}, files={"audio": ("../x.txt", audio, "text/plain")})


def stored(client):
    return [voice["id"] for voice in client.get(ROUTE).json()["voices"] if not voice["built_in"]]


def test_a_voice_is_stored_spoken_in_replaced_at_once_and_deleted(cloner, client):
    requests = cloner.model.requests

    def reference_for(request):
        post(cloner, request).raise_for_status()
        return requests[-1].reference

    response = upload(client, text="Café au lait.")
    assert response.status_code == 201
    assert response.json() == {"id": "desk", "name": "desk", "built_in": False, "seconds": 1, "warnings": []}
    assert stored(client) == ["desk"]
    low = reference_for(openai(voice="desk"))
    assert low.text == "Café au lait."
    high = reference_for(openai(reference={"audio": base64.b64encode(HIGH).decode()}))
    assert not np.array_equal(low.frames, high.frames)
    upload(client, audio=HIGH).raise_for_status()
    for request in (openai(voice="nova"), cartesia(voice={"mode": "id", "id": "desk"})):
        np.testing.assert_array_equal(reference_for(request).frames, high.frames)
    assert client.delete(f"{ROUTE}/desk").status_code == 204
    assert refusal(client.delete(f"{ROUTE}/desk"))[:2] == (404, "unknown_voice")
    assert refusal(post(cloner, openai(voice="desk")))[:2] == (400, "unknown_voice")


async def test_every_field_for_a_clip_takes_a_data_url_and_clones_it(cloner):
    (requests := cloner.model.requests).clear()
    plain = base64.b64encode(HIGH).decode()
    url = f"data:audio/wav;codecs=1;base64,{plain}"
    async with connect(cloner) as wire:
        for audio in (plain, url):
            await wire.speak("Hi.", reference={"audio": audio, "text": "Mine."})
        refused = await wire.speak("Hi.", reference={"audio": f"{cloner.url}/clip.wav"})
        assert "opens no URL" in refused.ending["message"]
    for request in (
        openai(ref_audio=url, ref_text="Mine."),
        openai(references=[{"audio_path": url, "text": "Mine."}]),
        openai(references=[{"data": plain, "media_type": "audio/wav"}], ref_text="Mine."),
        cartesia(reference={"audio": url, "text": "Mine."}),
    ):
        post(cloner, request).raise_for_status()
    assert [request.reference.text for request in requests] == ["Mine."] * 6
    for request in requests:
        np.testing.assert_array_equal(request.reference.frames, requests[0].reference.frames)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "ogg", "webm"])
def test_any_listed_format_is_taken_and_a_cut_word_is_warned_of(client, kind):
    response = upload(client, audio=record(hum(rate=48000, pause_s=0), kind, 48000, "stereo")).raise_for_status()
    assert "mid-speech" in response.json()["warnings"][0]


@pytest.mark.parametrize(
    ("fields", "status", "code", "cause"),
    [
        ({"audio": b"http://127.0.0.1/clip.wav"}, 400, "bad_reference", "not readable"),
        ({"audio": record(0 * hum())}, 400, "bad_reference", "silent"),
        ({"audio": record(hum(seconds=4))}, 400, "bad_reference", "limits.reference_s"),
        ({"audio": bytes(500_001)}, 413, "too_large", "limits.upload_bytes"),
        ({"text": "a" * 4097}, 400, "too_long", "transcript"),
        ({"name": "../desk"}, 400, "invalid_request", "`name`"),
        ({"name": ""}, 400, "invalid_request", "`name`"),
        ({"name": "default"}, 400, "invalid_request", "built-in"),
        ({"name": "third"}, 400, "too_many_voices", "limits.voices"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_is_refused_with_its_cause_and_changes_nothing(client, fields, status, code, cause):
    for name in ("desk", "hall"):
        upload(client, name).raise_for_status()
    refused = refusal(upload(client, **fields))
    assert refused[:2] == (status, code)
    assert cause in refused[2]
    assert stored(client) == ["desk", "hall"]


def test_the_audio_must_be_a_file_and_the_name_must_not(client):
    assert "`audio`" in refusal(client.post(ROUTE, data={"name": "desk", "audio": "clip.wav"}))[2]
    assert "`audio`" in refusal(client.post(ROUTE, json={"name": "desk"}))[2]
    assert "`name`" in refusal(client.post(ROUTE, files={"name": LOW}))[2]


def test_a_misnamed_transcript_is_refused_and_not_dropped(client):
    form = {"name": "desk", "transcript": "Hello."}
    assert "`text`" in refusal(client.post(ROUTE, data=form, files={"audio": LOW}))[2]


def test_cloning_on_a_model_with_no_cloner_is_unsupported(fake):
    for fields in ({"ref_audio": base64.b64encode(LOW).decode()}, {"speaker_embedding": [0.5]}):
        assert refusal(post(fake, openai(**fields)))[:2] == (400, "unsupported")
    with http(fake) as client:
        assert refusal(upload(client)) == (400, "unsupported", "the model 'fake' cannot clone voices")


def test_damaged_uploads_are_stored_or_refused_and_never_a_500(cloner, client):
    rng, statuses = random.Random(0), set()
    clips = [record(hum(seconds=0.8), kind) for kind in ("wav", "flac", "mp3", "ogg", "webm")]
    for _ in range(60):
        statuses.add(upload(client, audio=mangle(rng.choice(clips), rng)).status_code)
        form = client.build_request("POST", ROUTE, data={"name": "desk"}, files={"audio": b"clip"}, headers=FORM)
        headers = {"content-type": FORM["content-type"] + rng.choice(["", "x", "; charset=none", "; charset=hex"])}
        statuses.add(client.post(ROUTE, content=mangle(form.read(), rng), headers=headers).status_code)
    assert statuses == {201, 400}
    assert post(cloner, openai(voice="desk")).status_code == 200


def test_another_process_sees_a_voice_at_once_and_its_death_in_an_upload_loses_none(cloner, client, model):
    # The other server stops for good at the last moment before a replacement would take effect.
    stall = "import os, threading; os.fsync = lambda _: (print('syncing', flush=True), threading.Event().wait())"
    with server_process(prelude=stall, fronts=0, model=model, voice_dir=cloner.config.voice_dir) as other:
        upload(client, text="Kept.").raise_for_status()
        with http(other) as other_client:
            assert stored(other_client) == ["desk"]
        form = client.build_request("POST", ROUTE, data={"name": "desk"}, files={"audio": HIGH}, headers=FORM).read()
        head = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {FORM['content-type']}\r\n"
        with socket.create_connection(("127.0.0.1", int(other.url.rpartition(":")[2]))) as connection:
            connection.sendall(f"{head}Content-Length: {len(form)}\r\n\r\n".encode() + form)
            wait_until(lambda: "syncing" in other.log())
            other.process.kill()
    requests = cloner.model.requests
    post(cloner, openai(voice="desk")).raise_for_status()
    assert requests[-1].reference.text == "Kept."
    upload(client, "hall").raise_for_status()
    assert stored(client) == ["desk", "hall"]
