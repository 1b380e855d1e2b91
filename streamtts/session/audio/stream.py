"""A turn's audio, from the model's samples to the bytes that the client asked for."""

import numpy as np

from streamtts.session.audio.encodings import SAMPLE_BYTES, encoder
from streamtts.session.audio.stretch import Stretcher
from streamtts.session.audio.volume import Amplifier


class Converter:
    """Changes speed, volume, rate and encoding. The joined output does not depend on how the input was cut."""

    def __init__(self, model_rate: int, sample_rate: int, encoding: str, speed: float, volume: float = 1.0) -> None:
        self._model_rate = model_rate
        self._effects: list[Stretcher | Amplifier] = []
        self._encoder = encoder(model_rate, sample_rate, encoding)
        self._bytes_per_s = sample_rate * SAMPLE_BYTES[encoding]
        self._bytes = 0
        # Where in the output the next pushed sample will lie: `seconds`, plus what is held back.
        self.pushed_seconds = 0.0
        self.change(speed, volume)

    @property
    def seconds(self) -> float:
        """Of output so far."""
        return self._bytes / self._bytes_per_s

    def push(self, samples: np.ndarray) -> bytes:
        """Takes mono float32, clipped here to full scale, and returns whole samples, maybe none."""
        self.pushed_seconds += len(samples) / self._model_rate / self.speed
        for effect in self._effects:
            samples = effect.push(samples)
        return self._count(self._encoder.push(samples))

    def flush(self) -> bytes:
        """Returns what is held back. Pushing may go on afterwards."""
        return self._flush_effects() + self._count(self._encoder.flush())

    def change(self, speed: float, volume: float) -> bytes:
        """For what is pushed from now on. Returns what the old effects held back."""
        rest, self.speed, self.volume = self._flush_effects(), speed, volume
        self._effects = [Stretcher(self._model_rate, speed)] if speed != 1 else []
        if volume != 1:
            self._effects.append(Amplifier(self._model_rate, volume))
        return rest

    def _flush_effects(self) -> bytes:
        rest = np.zeros(0, np.float32)
        for effect in self._effects:
            rest = np.concatenate([effect.push(rest), effect.flush()])
        return self._count(self._encoder.push(rest) if len(rest) else b"")

    def _count(self, audio: bytes) -> bytes:
        self._bytes += len(audio)
        return audio
