"""A turn's audio, from the model's samples to the bytes that the client asked for."""

import numpy as np

from streamtts.audio.encodings import SAMPLE_BYTES, encoder
from streamtts.audio.stretch import Stretcher


class Converter:
    """Changes speed, then rate, then encoding. The joined output does not depend on how the input was cut."""

    def __init__(self, model_rate: int, sample_rate: int, encoding: str, speed: float) -> None:
        self._stretcher = Stretcher(model_rate, speed) if speed != 1 else None
        self._encoder = encoder(model_rate, sample_rate, encoding)
        self._bytes_per_s = sample_rate * SAMPLE_BYTES[encoding]
        self._bytes = 0
        self._sample_s = 1 / model_rate / speed
        # Where in the output the next pushed sample will lie: `seconds`, plus what is held back.
        self.pushed_seconds = 0.0

    @property
    def seconds(self) -> float:
        """Of output so far."""
        return self._bytes / self._bytes_per_s

    def push(self, samples: np.ndarray) -> bytes:
        """Takes mono float32, clipped here to full scale, and returns whole samples, maybe none."""
        self.pushed_seconds += len(samples) * self._sample_s
        return self._count(self._encoder.push(self._stretcher.push(samples) if self._stretcher else samples))

    def flush(self) -> bytes:
        """Returns what is held back. Pushing may go on afterwards."""
        stretched = self._encoder.push(self._stretcher.flush()) if self._stretcher else b""
        return self._count(stretched + self._encoder.flush())

    def _count(self, audio: bytes) -> bytes:
        self._bytes += len(audio)
        return audio
