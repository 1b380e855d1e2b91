"""When a turn stops waiting for more text, and when it starts on a sentence that is not yet whole. Pure functions."""

import math
import re
from enum import Enum
from typing import NamedTuple, Self

from streamtts.config.server import Timeouts

# Giving up on a boundary cuts a sentence in two, so it waits until the listener has only this much left.
CUT_BUFFER_S = 1.0
# A tag, word or number that may go on waits this much longer than the text before it.
UNFINISHED_WAIT_S = 1.5
# A client that asks for a shorter wait than this sends whole words.
WHOLE_WORDS_WAIT_S = 0.5

# A sentence is started early only for a listener who has less than this left.
EARLY_BUFFER_S = 0.1
# Live text uses a token for each frame, and a word is at least a token. So many words must have come so much faster.
PACE_WORDS, PACE_MARGIN = 2, 1.5
# What comes within a burst of the first message shows nothing of the pace, nor does what came before a long gap.
BURST_S, GAP_S = 0.005, 0.25

_WORD_START = re.compile(r"\s+|[\u3040-\u30ff\u3400-\u9fff]")


class Action(Enum):
    RELEASE = "speak the whole sentence that is waiting for a short neighbour"
    STALL = "speak all but a last word or tag that may go on"
    CUT = "speak everything"
    GIVE_UP = "fail the turn as idle"


class Patience(NamedTuple):
    text_wait_s: float
    cut_buffer_s: float
    holds_words: bool
    idle_s: float

    @classmethod
    def of(cls, timeouts: Timeouts, text_wait_s: float | None) -> Self:
        """A wait that the client has set is kept exactly, whatever the listener has left."""
        if text_wait_s is None:
            return cls(timeouts.text_wait_s, CUT_BUFFER_S, True, timeouts.turn_idle_s)
        return cls(text_wait_s, math.inf, text_wait_s >= WHOLE_WORDS_WAIT_S, timeouts.turn_idle_s)


class Waiting(NamedTuple):
    input_at_s: float  # of the last message
    stalled_at_s: float | None  # of the STALL since then, and infinite after a CUT
    has_text: bool  # that is not yet spoken
    has_sentence: bool  # that is whole, and waits for a neighbour
    is_growing: bool  # the unfinished sentence is being spoken
    alive_at_s: float  # of the last message, even one with no text


class Listener(NamedTuple):
    buffered_s: float  # made but not yet heard, the unsent too
    dry_at_s: float  # when what was sent runs out


def next_action(patience: Patience, waiting: Waiting, listener: Listener, now_s: float) -> tuple[float, Action]:
    """What to do next if no more text comes, and when."""
    heard_at_s, waited_at_s = now_s + listener.buffered_s, waiting.input_at_s + patience.text_wait_s
    plans = []
    if waiting.has_sentence:  # it waits only while text is coming, and never so long as to leave a gap
        plans.append((min(waited_at_s, heard_at_s - CUT_BUFFER_S), Action.RELEASE))
    if waiting.has_text and waiting.stalled_at_s is None:
        stall_at_s = max(waited_at_s, heard_at_s - patience.cut_buffer_s)
        if waiting.is_growing and listener.dry_at_s and not listener.buffered_s:  # text that only trickles in
            stall_at_s = min(stall_at_s, listener.dry_at_s + patience.text_wait_s)
        plans.append((stall_at_s, Action.STALL))
    elif waiting.has_text and waiting.stalled_at_s is not None:
        plans.append((max(waiting.stalled_at_s + UNFINISHED_WAIT_S, heard_at_s - patience.cut_buffer_s), Action.CUT))
    plans.append((max(waiting.alive_at_s, listener.dry_at_s) + patience.idle_s, Action.GIVE_UP))
    return min(plans, key=lambda plan: max(plan[0], now_s))


class Pace(NamedTuple):
    """How fast the text has been coming."""

    since_s: float = -math.inf
    last_s: float = -math.inf
    words: float = 0

    def after(self, text: str, now_s: float) -> "Pace":
        if now_s - self.last_s > GAP_S:
            return Pace(now_s, now_s, 0)
        if now_s - self.since_s < BURST_S:
            return self
        # Two characters of Chinese or Japanese make about a token. A long message need not be read to its end.
        words = sum(1 if start.isspace() else 0.5 for start in _WORD_START.findall(text, 0, 200))
        return Pace(self.since_s, now_s, self.words + words)

    def outruns(self, frames_per_second: float, now_s: float) -> bool:
        return self.words >= max(PACE_WORDS, PACE_MARGIN * frames_per_second * (now_s - self.since_s))
