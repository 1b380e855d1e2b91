"""Higgs ends its speech as its reference ends, so a reference that ends in noise makes every segment hiss."""

import numpy as np

from streamtts.models.higgs.dac import SAMPLE_RATE

WINDOW = SAMPLE_RATE // 50
# A window is room tone if its level is this far below the clip's peak.
QUIET_SHARE = 10 ** (-40 / 20)
# Without the fade, the model is reported to make a loud burst where the sound is cut.
FADE, SILENCE = int(0.05 * SAMPLE_RATE), int(0.4 * SAMPLE_RATE)


def end_in_silence(samples: np.ndarray) -> np.ndarray:
    """Cuts the clip just after its last sound, fades it out, and adds digital silence."""
    windows = np.pad(samples, (0, -len(samples) % WINDOW)).reshape(-1, WINDOW)
    levels = np.sqrt(np.square(windows).mean(1))
    loud = np.flatnonzero(levels > QUIET_SHARE * np.abs(samples).max())
    end = min(len(samples), (loud[-1] + 1) * WINDOW + FADE) if len(loud) else len(samples)
    ended = np.pad(samples[:end], (0, SILENCE))
    fading = ended[max(0, end - FADE) : end]
    fading *= np.linspace(1, 0, len(fading))
    return ended
