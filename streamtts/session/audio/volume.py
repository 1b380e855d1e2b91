"""A gain that cannot clip: where the result would pass full scale, the gain eases down beforehand and back up after."""

import numpy as np

# Leaves room for a resampler's overshoot.
CEILING = 0.9
ATTACK_S = 0.005
RELEASE_S = 0.5


class Amplifier:
    """Holds back `ATTACK_S` to see peaks coming. The output does not depend on how the input was cut."""

    def __init__(self, sample_rate: int, gain: float) -> None:
        self._gain = gain
        self._ceiling = CEILING if gain > 1 else np.inf
        self._attack = round(sample_rate * ATTACK_S)
        self._release = sample_rate * RELEASE_S
        self._held = np.zeros(0)
        self._share = 1.0  # of the gain, at the last sample given out

    def push(self, samples: np.ndarray) -> np.ndarray:
        loud = np.concatenate([self._held, samples * self._gain])
        count = max(len(loud) - self._attack, 0)
        self._held = loud[count:]
        if not count:
            return np.zeros(0, np.float32)
        # The highest curve under what each sample allows that neither falls nor rises faster than it may.
        share = np.minimum(self._ceiling / np.maximum(np.abs(loud), 1e-9), 1)
        share = _limit_rise(share[::-1], 1.0, self._attack)[::-1]
        share = _limit_rise(share[:count], self._share, self._release)
        self._share = share[-1]
        return (loud[:count] * share).astype(np.float32)

    def flush(self) -> np.ndarray:
        rest = self.push(np.zeros(self._attack, np.float32))
        self._held = np.zeros(0)
        return rest


def _limit_rise(curve: np.ndarray, before: float, samples_per_unit: float) -> np.ndarray:
    ramp = np.arange(1, len(curve) + 1) / samples_per_unit
    return np.minimum(np.minimum.accumulate(curve - ramp), before) + ramp
