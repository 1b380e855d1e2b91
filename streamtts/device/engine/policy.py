"""Decides which segments take the next step. Every decision is a pure function of a state and a time.

A step with fewer rows is quicker, and audio that is made long before it is heard may never be: callers interrupt. So
while a listener is waiting for the engine, segments whose listeners have time to spare sit out. Otherwise all run.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from streamtts.device.engine.sequence import Sequence

# A listener with less than this left to play is pressed. With much less, the vocoder's chunks would be small.
PRESSED_S = 0.8
# A listener who has waited this long for a segment's first sound is late.
LATE_S = 0.15
# A segment starts with at most this to spare. A download may be minutes ahead, and a proxy would cut it off.
MOST_LEAD_S = 10.0
# Steps must give a pressed listener this many seconds of audio in a second.
LEAST_SPEED = 1.5
# While any listener is pressed, a step has one background row for so many live ones.
LIVE_ROWS_FOR_EACH = 20
# Background segments start only while less than this much of the engine is held, so a live one never waits for them.
BACKGROUND_SHARE = 3 / 4
# A segment that sits out keeps its slot and its seat. With this much of them held, it is better to finish it.
CROWDED = 7 / 8

_dry_at_s = attrgetter("dry_at_s")


class Load(NamedTuple):
    max_rows: int
    prompts: int  # that are being prefilled. Each needs a row when it ends
    prompt_tokens: int
    step_s: float  # of late
    is_crowded: bool


class Choice(NamedTuple):
    rows: list[Sequence]
    # How many could have sat out, whether or not they do.
    spare: int


def deadline_s(dry_at_s: float, now_s: float) -> float:
    return min(dry_at_s, now_s + MOST_LEAD_S)


def choose(ready: list[Sequence], load: Load, now_s: float) -> Choice:
    """Pressed listeners first, then a few background rows so that they never starve, then the rest by deadline."""
    ordered = sorted(ready, key=_dry_at_s)
    live_rows = bisect_left(ordered, math.inf, key=_dry_at_s)
    live, books = ordered[:live_rows], ordered[live_rows:]
    pressed, allowed = bisect_left(live, now_s + PRESSED_S, key=_dry_at_s), _books_beside(live_rows)
    needed = live[:pressed] + books[:allowed]
    rows = needed + live[pressed:] + ([] if pressed else books[allowed:])
    if len(rows) > (size := _step_size(live[0], load, now_s) if pressed else load.max_rows):
        rows = rows[: max(len(needed), size - load.prompt_tokens)]
    return Choice(rows[: max(0, load.max_rows - load.prompts)], len(ready) - pressed)


def background_rows(running: Iterable[Sequence], live_rows: int, max_rows: int, now_s: float) -> int:
    """How many background segments are worth starting."""
    is_any_pressed = min(map(_dry_at_s, running), default=math.inf) < now_s + PRESSED_S
    return _books_beside(live_rows) if is_any_pressed else max_rows


def _step_size(most_pressed: Sequence, load: Load, now_s: float) -> int:
    """The tokens that rows with time to spare may fill a step up to."""
    if load.step_s * LEAST_SPEED > most_pressed.request.step_audio_s:
        return 0
    if load.is_crowded:  # the fullest steps make the most audio
        return load.max_rows + load.prompt_tokens
    # Below half a batch a step is hardly quicker, as most of its time goes to reading the weights.
    return load.max_rows // 2 if most_pressed.dry_at_s < now_s - LATE_S else load.max_rows


def _books_beside(live_rows: int) -> int:
    return max(1, live_rows // LIVE_ROWS_FOR_EACH)
