import io
import struct

import av
import numpy as np
import pytest

from streamtts.audio.containers import MP3_RATES, contain
from streamtts.audio.encodings import SAMPLE_BYTES, encode
from tests.recordings import hum, play, similarity

SPEECH = hum(seconds=3, pause_s=0)
COMPRESSED = ["mp3", "opus", "aac", "flac"]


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
        assert container.streams.audio[0].rate == rate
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
