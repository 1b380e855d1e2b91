"""Counted places: sockets, open turns and seats."""

import asyncio
import math
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from streamtts.link.errors import SpeechError

# A queue is for a burst. Once someone in it is late, demand is past capacity, and it would only make everyone late.
# So it is closed to newcomers until nobody has been refused for this long.
CALM_S = 1.0
# A waiter is late after the first time, but not until its timeout is within the second: a long queue stays long.
LATE_AFTER_S, LATE_WITHIN_S = 0.25, 0.75


class Places:
    """A number of places, and a short queue for them. `full`, with the number put in, is what the refused are told."""

    def __init__(self, count: int, queue_depth: int, full: str) -> None:
        self.count, self.queue_depth, self._full = count, queue_depth, full
        self.taken = 0
        # A turn that has already been heard goes ahead of every new one, and is not held to the queue's depth.
        # Each has the time from which it is late.
        self._resuming: OrderedDict[asyncio.Event, float] = OrderedDict()
        self._new: OrderedDict[asyncio.Event, float] = OrderedDict()
        self._closed_until_s = -math.inf

    @property
    def queued(self) -> int:
        return len(self._resuming) + len(self._new)

    def resize(self, count: int) -> None:
        """If it shrinks, those who have a place keep it."""
        self.count = count
        self._grant()

    def check(self) -> None:
        """Raises if a newcomer would find neither a place nor room in the queue."""
        if self.taken < self.count:
            return
        now_s = asyncio.get_running_loop().time()
        if now_s < self._closed_until_s or now_s > next(iter(self._new.values()), math.inf):
            raise self._close_queue(", and turns are arriving faster than they end")
        if self.queued >= self.queue_depth:
            waiting = f" and {self.queued} are waiting (limits.queued_turns)" if self.queued else ""
            raise SpeechError("overloaded", self._full.format(self.count) + waiting)

    @asynccontextmanager
    async def hold(self, timeout_s: float | None, *, resuming: bool = False) -> AsyncIterator[None]:
        """With no timeout, it waits however long the queue is."""
        if not resuming and timeout_s is not None:
            self.check()
        queue, granted = self._resuming if resuming else self._new, asyncio.Event()
        late_after_s = math.inf if timeout_s is None else max(LATE_AFTER_S, timeout_s - LATE_WITHIN_S)
        queue[granted] = asyncio.get_running_loop().time() + late_after_s
        self._grant()
        try:
            await self._wait(granted, timeout_s)
            yield
        finally:
            if granted.is_set():
                self.taken -= 1
                self._grant()
            else:
                del queue[granted]

    async def _wait(self, granted: asyncio.Event, timeout_s: float | None) -> None:
        try:
            async with asyncio.timeout(timeout_s):
                await granted.wait()
        except TimeoutError:
            raise self._close_queue(f", and none ended within {timeout_s:g} s") from None

    def _close_queue(self, cause: str) -> SpeechError:
        self._closed_until_s = asyncio.get_running_loop().time() + CALM_S
        return SpeechError("overloaded", self._full.format(self.count) + cause)

    def _grant(self) -> None:
        while self.taken < self.count and (queue := self._resuming or self._new):
            self.taken += 1
            queue.popitem(last=False)[0].set()


class SharedPlaces:
    """Places that cost nothing to keep, so there is no queue, and no key may have them all."""

    def __init__(self, count: int, what: str) -> None:
        self.count, self._what = count, what
        self.taken = 0
        self._by_key: Counter[str] = Counter()

    @contextmanager
    def hold(self, key_name: str, share: float) -> Iterator[None]:
        """`share` is the part that the key may have of what the other keys leave."""
        own = self._by_key[key_name]
        if self.taken >= self.count:
            raise SpeechError("overloaded", f"the server is full: {self.taken} {self._what}")
        if own >= share * (self.count - self.taken + own):
            raise SpeechError("overloaded", f"this API key has its share: {own} of its {self._what}")
        self.taken += 1
        self._by_key[key_name] += 1
        try:
            yield
        finally:
            self.taken -= 1
            self._by_key[key_name] -= 1
