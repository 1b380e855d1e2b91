"""What the host asks of a running model. `Pipeline` is the real one, and the tests have one that needs no torch."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from streamtts.link.calls import Job
from streamtts.link.speech import ModelInfo, SegmentRequest, Stats, VoicePrompt


class Synthesizer(Protocol):
    """Lives on the event loop. Every refusal is a SpeechError."""

    info: ModelInfo
    frames_per_second: float
    voices: dict[str, VoicePrompt | None]
    placement: str
    commit: str
    # Called with the seconds that each engine step took.
    on_step: Callable[[float], None]
    # Called with the cause once an actor has died or hung. Every segment fails from then on.
    on_failure: Callable[[str], None]
    # Called with the device's new count of seats.
    on_seats: Callable[[int], None]

    def check(self, request: SegmentRequest) -> None:
        """Refuses a request that `speak` would refuse."""

    def speak(self, request: SegmentRequest) -> Job: ...

    async def encode(self, samples: np.ndarray, text: str) -> VoicePrompt:
        """`samples` are mono float32 at `info.reference_sample_rate`."""

    def stats(self) -> Stats: ...
