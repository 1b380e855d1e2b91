"""Finds the silence at the start and the end of a segment's audio."""

import numpy as np

from streamtts.link.speech import SILENCE_PEAK

WINDOW_S = 0.005
# A soft sound such as "h" or "f" stays under SILENCE_PEAK. It shows as so many windows in a row that stand out from the
# noise before them, within these bounds on their RMS.
SOUND_WINDOWS, OVER_NOISE, LEAST_RMS, MOST_RMS = 3, 4, 0.0003, 0.001
# Kept before the first sound.
KEPT_WINDOWS = 2


class Trimmer:
    """Drops the silence before one segment's first sound. What it keeps does not depend on how the input was cut."""

    def __init__(self, sample_rate: int) -> None:
        self.dropped_samples = 0
        self._window = round(WINDOW_S * sample_rate)
        self._held: list[np.ndarray] | None = []  # None once the sound has begun

    def push(self, samples: np.ndarray) -> np.ndarray:
        if self._held is None:
            return samples
        self._held.append(samples)
        if not (is_loud := np.abs(samples) >= SILENCE_PEAK).any():
            return samples[:0]
        held = self.flush()
        self.dropped_samples = self._onset(held[: len(held) - len(samples) + int(is_loud.argmax())])
        return held[self.dropped_samples :]

    def flush(self) -> np.ndarray:
        """A segment that never grew loud may be a very quiet voice, so all of it is kept."""
        held, self._held = self._held, None
        return np.concatenate(held) if held else np.zeros(0, np.float32)

    def _onset(self, quiet: np.ndarray) -> int:
        if (count := len(quiet) // self._window) <= KEPT_WINDOWS + SOUND_WINDOWS:
            return 0
        rms = np.sqrt(np.square(quiet[: count * self._window]).reshape(count, -1).mean(1))
        is_sound = rms > np.clip(OVER_NOISE * np.quantile(rms, 0.1), LEAST_RMS, MOST_RMS)
        # The loud sample that follows counts as a sound that lasts.
        runs = np.convolve([*is_sound, *[True] * SOUND_WINDOWS], np.ones(SOUND_WINDOWS), "valid")
        return max(0, int(runs.argmax()) - KEPT_WINDOWS) * self._window


def silence_at_end(samples: np.ndarray, silent_before: int) -> int:
    """How many samples have been silent in a row, given how many had been before these."""
    if len(samples) and abs(samples.item(-1)) >= SILENCE_PEAK:  # this settles it for most speech
        return 0
    loud = np.flatnonzero(np.abs(samples) >= SILENCE_PEAK)
    return len(samples) - 1 - int(loud[-1]) if len(loud) else silent_before + len(samples)
