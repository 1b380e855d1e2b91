"""A turn's input, from messages to the next thing to speak. It has no clock or I/O: the caller says what time it is."""

import math

from streamtts.link.errors import SpeechError
from streamtts.session.text.script import Mark, Script
from streamtts.session.text.segmenter import Piece, Segmenter
from streamtts.session.waiting import EARLY_BUFFER_S, Action, Listener, Pace, Patience, Waiting, next_action


class Inbox:
    def __init__(self, segmenter: Segmenter, patience: Patience, frames_per_second: float, now_s: float) -> None:
        """`frames_per_second` are those that the listener uses up, at the turn's speed."""
        self._segmenter, self._patience, self._frames_per_second = segmenter, patience, frames_per_second
        self._script = Script(segmenter)
        self.read_ahead = self._script.read_ahead
        self._input_at_s = self._alive_at_s = now_s
        self._stalled_at_s: float | None = None
        self._pace = Pace()
        self._draft = ""  # as last given out, while its sentence is growing
        # After `poll` has given None: when to ask again, if no input comes first.
        self.due_at_s = math.inf

    def push(self, item: str | Mark, now_s: float) -> None:
        """Empty text only keeps the turn from going idle."""
        self._alive_at_s = now_s
        if not item:
            return
        self._script.push(item)
        self._input_at_s, self._stalled_at_s = now_s, None
        if isinstance(item, str):
            self._pace = self._pace.after(item, now_s)

    def poll(self, listener: Listener, now_s: float, *, may_draft: bool) -> Piece | Mark | None:
        """After a draft come longer ones, and then the whole piece. Raises SpeechError once the turn is idle."""
        segmenter = self._segmenter
        while (item := self._script.pop()) is None:
            state = Waiting(
                self._input_at_s,
                self._stalled_at_s,
                segmenter.pending,
                segmenter.holding,
                bool(self._draft),
                self._alive_at_s,
            )
            self.due_at_s, action = next_action(self._patience, state, listener, now_s)
            if now_s < self.due_at_s:
                return self._next_draft() if self._draft or (may_draft and self._is_urgent(listener, now_s)) else None
            self._act(action, now_s)
        if isinstance(item, Piece) and item.spoken:
            self._draft = ""
        return item

    def _is_urgent(self, listener: Listener, now_s: float) -> bool:
        return listener.buffered_s <= EARLY_BUFFER_S and self._pace.outruns(self._frames_per_second, now_s)

    def _next_draft(self) -> Piece | None:
        draft = self._segmenter.draft()
        if draft is None or len(draft.spoken) <= len(self._draft):
            return None
        self._draft = draft.spoken
        return draft

    def _act(self, action: Action, now_s: float) -> None:
        match action:
            case Action.RELEASE:
                self._segmenter.release()
            case Action.STALL:
                self._segmenter.stall(hold_word=self._patience.holds_words)
                self._stalled_at_s = now_s
            case Action.CUT:
                self._segmenter.cut()
                self._stalled_at_s = math.inf
            case Action.GIVE_UP:
                raise SpeechError("idle", f"no text came for {self._patience.idle_s:g} s (timeouts.turn_idle_s)")
