"""A turn's audio, from the model's samples to the bytes that the client asked for."""

import numpy as np
import soxr

from streamtts.audio.encodings import encode
from streamtts.audio.stretch import Stretcher


class Converter:
    """Changes speed, then rate, then encoding. The joined output does not depend on how the input was cut."""

    def __init__(self, model_rate: int, sample_rate: int, encoding: str, speed: float) -> None:
        self._sample_rate = sample_rate
        self._encoding = encoding
        self._stretcher = Stretcher(model_rate, speed) if speed != 1 else None
        self._resampler = soxr.ResampleStream(model_rate, sample_rate, 1) if sample_rate != model_rate else None
        self._samples = 0

    @property
    def seconds(self) -> float:
        """Of output so far."""
        return self._samples / self._sample_rate

    def push(self, samples: np.ndarray) -> bytes:
        """Takes mono float32 within full scale, and returns whole samples, maybe none."""
        if self._stretcher:
            samples = self._stretcher.push(samples)
        if self._resampler:
            samples = self._resampler.resample_chunk(samples)
        return self._encode(samples)

    def flush(self) -> bytes:
        """Returns what is held back. Pushing may go on afterwards."""
        samples = self._stretcher.flush() if self._stretcher else np.zeros(0, np.float32)
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last=True)
            self._resampler.clear()
        return self._encode(samples)

    def _encode(self, samples: np.ndarray) -> bytes:
        self._samples += len(samples)
        if self._stretcher or self._resampler:  # either can overshoot full scale
            samples = samples.clip(-1, 1)
        return encode(samples, self._encoding)
