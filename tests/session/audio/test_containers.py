import asyncio
import io
import struct
import wave

import av
import numpy as np
import pytest

from streamtts.session.audio.containers import MP3_RATES, AudioFile, Container, contain
from streamtts.session.audio.encodings import SAMPLE_BYTES, encode
from tests.recordings import hum, play, similarity

SPEECH = hum(seconds=3, pause_s=0)
COMPRESSED = ["mp3", "opus", "aac", "flac"]


def whole_file(audio, *arguments):
    with AudioFile(file := io.BytesIO(), *arguments) as writer:
        writer.write(audio)
    return file.getvalue()


async def contained(format, samples=SPEECH, rate=24000, encoding="pcm_s16le", chunks=37, before_chunk=None):
    parts = []

    async def source():
        for index, chunk in enumerate(np.array_split(samples, chunks) if chunks else []):
            if before_chunk:
                before_chunk(index, b"".join(parts))
            yield encode(chunk, encoding)

    async for part in contain(source(), format, rate, encoding, 64000):
        parts.append(part)
    return b"".join(parts)


@pytest.mark.parametrize("format", [*COMPRESSED, "wav"])
async def test_a_reply_is_one_file_with_all_the_audio_and_no_seams(format):
    data = await contained(format)
    heard = play(data, 24000)
    assert 0 <= len(heard) - len(SPEECH) < 0.11 * 24000
    assert similarity(heard, SPEECH) > 0.99
    np.testing.assert_array_equal(heard, play(await contained(format, chunks=1), 24000))


@pytest.mark.parametrize("format", [*COMPRESSED, "wav"])
async def test_audio_plays_before_the_reply_has_ended(format):
    sent = {}
    await contained(format, chunks=6, before_chunk=sent.__setitem__)
    assert len(play(sent[1], 24000)) > 0.3 * 24000


@pytest.mark.parametrize("rate", MP3_RATES)
async def test_an_mp3_shows_the_length_of_the_whole_reply(rate):
    with av.open(io.BytesIO(await contained("mp3", hum(seconds=3, rate=rate), rate))) as container:
        assert container.streams.audio[0].codec_context.sample_rate == rate
        assert container.duration / av.time_base == pytest.approx(3, abs=0.25)


@pytest.mark.parametrize("encoding", SAMPLE_BYTES)
async def test_a_streamed_wav_has_one_header_of_unknown_length_and_then_only_samples(encoding):
    data = await contained("wav", encoding=encoding)
    assert struct.unpack("<4sI", data[:8]) == (b"RIFF", 0xFFFFFFFF)
    assert struct.unpack("<4sI", data[36:44]) == (b"data", 0xFFFFFFFF)
    assert data[44:] == encode(SPEECH, encoding) == await contained("pcm", encoding=encoding)
    np.testing.assert_allclose(play(data, 24000), SPEECH, atol=0.01)


async def test_flac_is_lossless():
    assert (play(await contained("flac"), 24000) * 32768).astype("<i2").tobytes() == encode(SPEECH, "pcm_s16le")


@pytest.mark.parametrize(("format", "magic"), [("wav", b"RIFF"), ("flac", b"fLaC"), ("opus", b"OggS")])
async def test_a_reply_with_no_audio_still_has_its_header(format, magic):
    assert (await contained(format, chunks=0)).startswith(magic)


async def test_a_reply_needs_no_thread(monkeypatch):
    monkeypatch.setattr(asyncio.get_running_loop(), "run_in_executor", None)
    assert await contained("mp3")


def test_an_mp3_holds_back_under_50_ms():
    container, sent = Container("mp3", 24000, "pcm_s16le", 64000), 0
    for count, chunk in enumerate(np.split(SPEECH, 150), 1):
        sent += len(container.push(encode(chunk, "pcm_s16le")))
        assert count * 20 - sent / 8 < 50


@pytest.mark.parametrize("format", ["wav", "flac", "mp3", "opus", "m4a"])
@pytest.mark.parametrize("rate", [8000, 22050, 47999])
def test_a_whole_file_states_its_length_at_any_rate(format, rate, tmp_path):
    with open(tmp_path / "speech", "wb") as file:
        with AudioFile(file, format, rate) as writer:
            for chunk in np.split(hum(seconds=2, rate=rate), [0, 777]):
                writer.write(encode(chunk, "pcm_s16le"))
        assert not file.closed
    with av.open(tmp_path / "speech") as container:
        assert container.duration / av.time_base == pytest.approx(2, abs=0.07)
    heard = play((tmp_path / "speech").read_bytes(), 24000)
    # A lossy codec may fill its last frame.
    assert len(heard) == pytest.approx(48000, abs={"m4a": 3072, "mp3": 1728}.get(format, 3))
    assert similarity(heard, hum(seconds=2)) > 0.99


def test_a_whole_wav_and_flac_count_their_samples_in_the_header():
    audio = encode(SPEECH, "pcm_s16le")
    with wave.open(io.BytesIO(whole_file(audio, "wav", 24000, "pcm_s16le", 0))) as file:
        assert (file.getnframes(), file.readframes(-1)) == (len(SPEECH), audio)
    assert int.from_bytes(whole_file(audio, "flac", 24000, "pcm_s16le", 0)[22:26]) == len(SPEECH)
