"""What the vocoder knows of one segment."""

import math
from dataclasses import dataclass, field

import numpy as np

from streamtts.device.engine.messages import Drawn, Ended


@dataclass(eq=False, slots=True)
class Stream:
    id: int
    # When the listener's buffered audio runs out. None until the turn's first audio.
    dry_at_s: float | None
    speed: float
    frames: list[bytes] = field(default_factory=list)
    # How many of `frames` are the lead-in that comes before the speech, and the repeats that follow it.
    lead_in: int = 0
    tail: int = 0
    # Frames given to the codec, with the filler that follows the last real one.
    fed: int = 0
    # Whether the listener has been sent any of it. Silence that the front will drop does not count.
    has_sounded: bool = False
    # Decoded samples whose sound is too short to start playing on. They go out with the next chunk.
    onset: np.ndarray | None = None
    first_due_at_s: float = math.inf
    wakes_at_frames: int = 0  # see `Watchlist`
    slot: int | None = None
    drawn: list[Drawn] = field(default_factory=list)
    attended: list[int] = field(default_factory=list)
    ended: Ended | None = None

    @property
    def held_s(self) -> float:
        """The most audio that the front keeps back to change its speed."""
        return 0.0 if self.speed == 1 else max(0.015, 0.04 / self.speed)

    def dry_after_s(self, audio_s: float, now_s: float) -> float:
        """What `dry_at_s` would be if this much of the model's audio were sent now."""
        starts_at_s = now_s - self.held_s if self.dry_at_s is None else max(self.dry_at_s, now_s)
        return starts_at_s + audio_s / self.speed
