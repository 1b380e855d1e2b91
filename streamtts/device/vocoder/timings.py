"""How long the engine's steps and the vocoder's decodes have been taking."""

import math
from dataclasses import dataclass

# How much of a remembered time is kept at each new one.
FADE = 0.97


@dataclass(slots=True)
class Timings:
    slowest_step_s: float = 0.0
    mean_step_s: float = 0.0
    last_step_s: float = 0.0
    slowest_decode_s: float = 0.0
    quickest_decode_s: float = math.inf

    def record_step(self, seconds: float) -> None:
        self.slowest_step_s = max(seconds, self.slowest_step_s * FADE)
        self.mean_step_s += (1 - FADE) * (seconds - self.mean_step_s)
        self.last_step_s = seconds

    def record_decode(self, seconds: float) -> None:
        self.slowest_decode_s = max(seconds, self.slowest_decode_s * FADE)
        self.quickest_decode_s = min(seconds, self.quickest_decode_s / FADE)
