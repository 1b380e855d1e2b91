"""Clips that are many, slow or unwanted, and a disk that is slow or full."""

import asyncio
import base64
import errno
import json
import tempfile
import threading
from pathlib import Path

import httpx
import numpy as np
import pytest

from streamtts.session.voices import library
from streamtts.session.voices.store import VoiceStore
from tests.fake import fake_server
from tests.models.higgs.tiny import write_checkpoint
from tests.recordings import hum, record
from tests.server.wire import PATIENT, connect
from tests.serving import PATIENCE_S, eventually, serving

VOICES = "/v1/audio/voices"


@pytest.fixture
async def cloner():
    with fake_server(limits={"turns": 2, "queued_turns": 62}) as server:
        yield server
        await eventually(server.is_idle)


@pytest.fixture
def hold(monkeypatch):
    """Makes a function wait for `release`, and lists the arguments of its calls."""

    def holder(owner, name):
        function, calls = getattr(owner, name), []

        def held(*arguments, **options):
            calls.append(arguments)
            assert holder.release.wait(PATIENCE_S)
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, held)
        return calls

    holder.release = threading.Event()
    yield holder
    holder.release.set()


def reference(hz):
    return {"audio": base64.b64encode(record(hum(hz))).decode(), "text": "hello"}


def upload(server, audio, text="Hello."):
    return httpx.post(server.url + VOICES, data={"name": "new", "text": text}, files={"audio": audio}, timeout=None)


async def test_many_turns_in_a_stored_voice_that_is_not_yet_encoded_read_its_clip_once(cloner, hold):
    VoiceStore(Path(cloner.config.voice_dir), 9).write("desk", record(hum(101)), "Hello.")
    reads = hold(VoiceStore, "read")
    async with connect(cloner) as wire:
        turns = [await wire.start("", voice="desk") for _ in range(100)]
        await eventually(lambda: reads and cloner.metric("turns_open") == 100)
        hold.release.set()
        assert {(await wire.finish(turn)).outcome for turn in turns} == {"stop"}
    assert len(reads) == 1


async def test_clips_that_are_slow_to_decode_take_no_seat_and_are_given_up_with_their_turns(cloner, hold):
    reads = hold(library, "read_clip")
    async with connect(cloner) as wire:
        turns = [await wire.start("Hello.", reference=reference(140 + hz)) for hz in range(20)]
        await eventually(lambda: len(reads) == library.DECODERS)
        assert (await wire.speak("Hello.")).outcome == "stop"
        for turn in turns:
            await wire.send("cancel", turn)
        await eventually(lambda: all(abandoned.is_set() for *_, abandoned in reads))


async def test_a_stuck_voice_directory_holds_up_no_reply_or_open_socket_in_a_built_in_voice(cloner, hold):
    async with connect(cloner) as wire, httpx.AsyncClient(base_url=cloner.url, timeout=PATIENCE_S) as client:
        listings = hold(VoiceStore, "names")
        stuck = [asyncio.create_task(client.get(VOICES)) for _ in range(40)]
        late = asyncio.create_task(connect(cloner).__aenter__())
        await eventually(lambda: len(listings) == library.DISK_THREADS)
        reply = await client.post("/v1/audio/speech", json={"input": "Hello.", "voice": "default"})
        assert reply.headers["content-type"] == "audio/mpeg" and reply.content
        assert (await wire.speak("Hello.")).outcome == "stop"
        hold.release.set()
        await asyncio.gather(*stuck)
        await (await late).websocket.close()


def test_a_voice_that_leaves_no_room_to_speak_is_not_stored(cloner, monkeypatch):
    monkeypatch.setattr("tests.fake.CONTEXT_FRAMES", 10)
    reply = upload(cloner, record())
    assert reply.json()["error"]["code"] == "too_long" and "no room to speak" in reply.text
    assert '"new"' not in httpx.get(cloner.url + VOICES).text


def test_an_upload_that_a_full_disk_cuts_gets_the_usual_error(cloner, monkeypatch):
    def no_space(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", no_space)
    reply = upload(cloner, bytes(2 << 20))
    assert reply.json()["error"]["code"] == "internal" and "No space left" in reply.text


async def test_an_upload_that_a_shutdown_cuts_gets_the_usual_error():
    with fake_server() as server:
        server.release_clock()
        reader, writer = await asyncio.open_connection("127.0.0.1", int(server.url.rpartition(":")[2]))
        head = f"POST {VOICES} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9999\r\nexpect: 100-continue\r\n"
        writer.write(f"{head}content-type: multipart/form-data; boundary=b\r\n\r\n".encode())
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 100")
        server.close(drain=True)
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
        writer.close()
    assert head.startswith(b"HTTP/1.1 503") and json.loads(body)["error"]["code"] == "shutting_down"


async def test_clips_whose_turns_were_cancelled_are_not_encoded(tmp_path, hold):
    with serving(model=write_checkpoint(tmp_path), fronts=0, timeouts=PATIENT) as server:
        encoded, jobs = hold(server.pipeline.family.cloner, "clone"), server.pipeline._jobs
        async with connect(server) as wire:
            turns = [await wire.start("Hello.", reference=reference(110 + hz)) for hz in range(8)]
            await eventually(lambda: len(jobs) == 8)
            for turn in turns:
                await wire.send("cancel", turn)
            await eventually(lambda: not jobs)
            hold.release.set()
            assert (await wire.speak("", reference=reference(130))).outcome == "stop"
    assert len(encoded) == 2  # the one that was under way, and the one that is wanted


@pytest.mark.parametrize(("trim_silence", "seconds"), [(True, 1.4), (False, 5)])
def test_long_silence_is_cut_from_both_ends_of_a_clip_but_not_from_its_file(trim_silence, seconds):
    noise = np.random.default_rng(0).normal(0, 3e-4, 48_000)
    clip = record(np.concatenate([noise, hum(seconds=1, pause_s=0), noise]))
    with fake_server(trim_silence=trim_silence) as server:
        assert upload(server, clip).json()["seconds"] == 5
        assert VoiceStore(Path(server.config.voice_dir), 9).read("new") == (clip, "Hello.")
    assert len(server.model.clips[0]) / 24000 == pytest.approx(seconds, abs=0.05)
