import os
import stat
import wave
from concurrent.futures import ThreadPoolExecutor

import av
import pytest

from streamtts_client import WavWriter
from streamtts_client.messages import SAMPLE_BYTES

CODECS = {"pcm_s16le": "pcm_s16le", "pcm_f32le": "pcm_f32le", "mulaw": "pcm_mulaw", "alaw": "pcm_alaw"}


@pytest.mark.parametrize("encoding", CODECS)
def test_a_saved_file_carries_its_true_sizes(tmp_path, encoding):
    path = tmp_path / "out.wav"
    with WavWriter(path, 8000, encoding) as wav:
        for samples in (500, 501):
            wav.write(bytes(samples * SAMPLE_BYTES[encoding]))
    data = path.read_bytes()
    assert int.from_bytes(data[4:8], "little") == len(data) - 8
    assert int.from_bytes(data[data.index(b"data") + 4 :][:4], "little") == 1001 * SAMPLE_BYTES[encoding]
    with av.open(str(path)) as file:
        assert (file.streams.audio[0].codec_context.name, file.streams.audio[0].rate) == (CODECS[encoding], 8000)
        assert sum(frame.samples for frame in file.decode(audio=0)) == 1001


def test_a_link_is_followed_and_the_file_keeps_its_mode(tmp_path):
    target, link = tmp_path / "target.wav", tmp_path / "link.wav"
    target.touch(0o600)
    link.symlink_to(target)
    with WavWriter(link, 8000) as wav:
        wav.write(b"AA")
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    with wave.open(str(target)) as file:
        assert file.readframes(9) == b"AA"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_bytes)
        with WavWriter(pipe, 8000) as wav:
            wav.write(b"AA")
    assert read.result().endswith(b"data\x02\0\0\0AA")
    assert pipe.is_fifo()
