"""Who may speak now: a fixed number of seats, and a short queue for them."""

import asyncio
from collections import deque

from streamtts.contract.speech import SpeechError


class Admission:
    """A turn holds a seat while it speaks or its listener still has audio to hear, not while it is merely open."""

    def __init__(self, seats: int, queue_depth: int) -> None:
        self.seats = seats
        self.queue_depth = queue_depth
        self._seated: set[object] = set()
        # A turn that has already been heard goes ahead of every new one, and is not held to the queue's depth.
        self._resuming: deque[tuple[object, asyncio.Event]] = deque()
        self._new: deque[tuple[object, asyncio.Event]] = deque()

    @property
    def seated(self) -> int:
        return len(self._seated)

    @property
    def queued(self) -> int:
        return len(self._resuming) + len(self._new)

    def check(self) -> None:
        """Raises if a new turn would find neither a seat nor a place in the queue."""
        if self.seated >= self.seats and self.queued >= self.queue_depth:
            raise SpeechError(
                "overloaded",
                f"the server is full: {self.seats} turns are speaking (limits.turns) "
                f"and {self.queued} are waiting (limits.queued_turns)",
            )

    async def acquire(self, turn: object, timeout_s: float, *, resuming: bool) -> None:
        """Returns at once if the turn has a seat. However this ends, the turn must call `release` in time."""
        if turn in self._seated or self.seated < self.seats:
            self._seated.add(turn)
            return
        if not resuming:
            self.check()
        queue = self._resuming if resuming else self._new
        granted = asyncio.Event()
        queue.append((turn, granted))
        try:
            async with asyncio.timeout(timeout_s):
                await granted.wait()
        except TimeoutError:
            message = f"the server is full: none of its {self.seats} turns (limits.turns) ended within {timeout_s:g} s"
            raise SpeechError("overloaded", message) from None
        finally:
            if not granted.is_set():
                queue.remove((turn, granted))

    def release(self, turn: object) -> None:
        """Hands the turn's seat, if it has one, to the next in the queue."""
        self._seated.discard(turn)
        if self.seated < self.seats and (queue := self._resuming or self._new):
            successor, granted = queue.popleft()
            self._seated.add(successor)
            granted.set()
