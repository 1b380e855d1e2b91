"""What the engine is sent, and what it sends to the vocoder. Ids never repeat."""

from typing import Literal

import numpy as np
from msgspec import Struct

from streamtts.link.speech import Sampling
from streamtts.models.prompt import Prompt

Outcome = Literal["stop", "length", "cancelled", "failed"]


class Request(Struct, kw_only=True):
    id: int
    prompt: Prompt
    max_steps: int
    # For random weights: ignore the model's stops, and end at `max_steps` as if it had stopped there.
    fixed_length: bool = False
    random_key: int = 0
    sampling: Sampling = Sampling(temperature=0.0, top_k=0, top_p=1.0)
    logprobs: bool = False
    word_times: bool = False
    dry_at_s: float | None = None
    speed: float = 1.0
    # How long a step's audio plays for.
    step_audio_s: float = 0.0
    is_background: bool = False


class Grown(Struct):
    """A growing request has more text. `max_steps` may only fall, as the KV for the first figure is reserved."""

    id: int
    prompt: Prompt
    max_steps: int


class Drop(Struct):
    id: int


class Sounded(Struct):
    """From the vocoder: a request's first sound has been sent. With it, its first `frames` last until `dry_at_s`."""

    id: int
    frames: int
    dry_at_s: float


class Seats(Struct):
    """How many turns the server lets speak on this device."""

    count: int


ToEngine = Request | Grown | Drop | Sounded | Seats


class Opened(Struct):
    id: int
    dry_at_s: float | None
    speed: float
    lead_in: np.ndarray | None = None  # the prompt's


class Drawn(Struct):
    id: int
    codes: list[int]
    logprobs: list[float]
    forced: list[bool]


class Ended(Struct):
    """Every request gets exactly one, and nothing after it."""

    id: int
    outcome: Outcome
    engine_seconds: float = 0.0
    cause: str = ""


class StepOutput(Struct):
    """One message a step, for the whole batch. Its fields happened in this order."""

    opened: list[Opened]
    ids: list[int]
    frames: np.ndarray  # one for each id
    drawn: list[Drawn]
    ended: list[Ended]
    step_s: float
    # By id, how many characters of its text the model had reached. It comes with the frames, and before the first.
    attended: dict[int, int] = {}
    # How many background requests have been opened, and have no slot yet.
    deferred: int = 0
