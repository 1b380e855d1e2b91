"""Float samples as bytes at the client's rate: linear PCM, and the two telephone laws of G.711."""

import os
from typing import cast

import numpy as np
import soxr

SAMPLE_BYTES = {"pcm_s16le": 2, "pcm_f32le": 4, "mulaw": 1, "alaw": 1}

# soxr holds audio back until it has a whole block for its FFT. These ask for its smallest, which halves that delay.
os.environ.setdefault("SOXR_MIN_DFT_SIZE", "8")
os.environ.setdefault("SOXR_LARGE_DFT_SIZE", "8")


class Linear:
    """Needs no PyAV, which would add 19 MB to a process."""

    def __init__(self, source_rate: int, sample_rate: int, encoding: str) -> None:
        self._encoding = encoding
        self._resampler = soxr.ResampleStream(source_rate, sample_rate, 1) if sample_rate != source_rate else None

    def push(self, samples: np.ndarray) -> bytes:
        return self._encode(self._resampler.resample_chunk(samples) if self._resampler else samples)

    def flush(self) -> bytes:
        if not self._resampler:
            return b""
        rest = self._resampler.resample_chunk(np.zeros(0, np.float32), last=True)
        self._resampler.clear()
        return self._encode(rest)

    def _encode(self, samples: np.ndarray) -> bytes:
        samples = samples.clip(-1, 1)  # resampling can overshoot full scale, and integers would wrap around
        if self._encoding == "pcm_f32le":
            return samples.astype("<f4", copy=False).tobytes()
        return np.rint(samples * 32767, out=np.empty(len(samples), "<i2"), casting="unsafe").tobytes()


class Telephone:
    """FFmpeg's encoder, with its own resampler: on the way to 8 kHz that holds back 2 ms, and soxr 30 or more.

    soxr and a look-up table would be no cheaper: either way, a second of audio takes about 0.25 ms.
    """

    def __init__(self, source_rate: int, sample_rate: int, encoding: str) -> None:
        self._source_rate, self._sample_rate, self._encoding = source_rate, sample_rate, encoding
        self._open()

    def _open(self) -> None:
        import av

        self._codec = cast(av.AudioCodecContext, av.CodecContext.create(f"pcm_{self._encoding}", "w"))
        self._codec.sample_rate, self._codec.layout, self._codec.format = self._sample_rate, "mono", "s16"

    def push(self, samples: np.ndarray) -> bytes:
        import av

        if not len(samples):
            return b""
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = self._source_rate
        return b"".join(map(bytes, self._codec.encode(frame)))

    def flush(self) -> bytes:
        rest = b"".join(map(bytes, self._codec.encode(None)))
        self._open()  # a drained encoder takes no more
        return rest


def encoder(source_rate: int, sample_rate: int, encoding: str) -> Linear | Telephone:
    """Its `push` takes mono float32. Its `flush` returns what is held back, and pushing may go on afterwards."""
    return (Linear if encoding.startswith("pcm") else Telephone)(source_rate, sample_rate, encoding)


def encode(samples: np.ndarray, encoding: str) -> bytes:
    """With no change of rate, so any one will do."""
    return encoder(8000, 8000, encoding).push(samples)


def quietest_end(audio: bytes, encoding: str, samples: int) -> int:
    """How many bytes to keep so that the audio ends on the quietest of its last `samples`."""
    width = SAMPLE_BYTES[encoding]
    tail = audio[-samples * width :]
    if encoding.startswith("pcm"):
        levels = np.abs(np.frombuffer(tail, "<i2" if width == 2 else "<f4").astype(np.float32))
    else:  # under its law's mask, a byte is a sign and a size
        levels = (np.frombuffer(tail, np.uint8) ^ (0xFF if encoding == "mulaw" else 0x55)) & 0x7F
    return len(audio) - int(levels[::-1].argmin()) * width if tail else 0
