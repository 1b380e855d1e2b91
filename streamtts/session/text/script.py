"""A turn's input in the order it came: text, flushes and the end."""

from collections import deque
from enum import Enum

from streamtts.session.text.pushes import enqueue
from streamtts.session.text.segmenter import Piece, Segmenter


class Mark(Enum):
    FLUSH = "flush"
    END = "end"


class Script:
    """Keeps text that follows a mark from the segmenter until the mark is popped, so the mark keeps its place."""

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter
        self._mark: Mark | None = None
        self._held: deque[str | Mark] = deque()
        self._ahead: deque[Piece] = deque()

    def push(self, item: str | Mark) -> None:
        if self._mark is not None:
            enqueue(self._held, item)
        elif item is Mark.END:
            self._segmenter.end()
            self._mark = item
        elif item is Mark.FLUSH:
            self._segmenter.flush()
            self._mark = item
        else:
            self._segmenter.push(item)

    def read_ahead(self) -> Piece | None:
        """One more of the pieces that `pop` is yet to return, or None at a mark or the end of the text so far."""
        if (piece := self._segmenter.pop()) is not None:
            self._ahead.append(piece)
        return piece

    def pop(self) -> Piece | Mark | None:
        if self._ahead:
            return self._ahead.popleft()
        if (piece := self._segmenter.pop()) is not None:
            return piece
        mark, self._mark = self._mark, None
        while self._held and self._mark is None:
            self.push(self._held.popleft())
        return mark
