"""Who may open a socket or a turn, and who may speak now. There is one admission, however many fronts there are."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from streamtts.config import ApiKey, Config
from streamtts.link.errors import SpeechError


class Places:
    """A fixed number of places, and a short queue for them. `full` is what those who are refused are told."""

    def __init__(self, count: int, queue_depth: int, full: str) -> None:
        self.count, self.queue_depth, self._full = count, queue_depth, full
        self.taken = 0
        # A turn that has already been heard goes ahead of every new one, and is not held to the queue's depth.
        self._resuming: deque[asyncio.Event] = deque()
        self._new: deque[asyncio.Event] = deque()

    @property
    def queued(self) -> int:
        return len(self._resuming) + len(self._new)

    def check(self) -> None:
        """Raises if a newcomer would find neither a place nor room in the queue."""
        if self.taken >= self.count and self.queued >= self.queue_depth:
            waiting = f" and {self.queued} are waiting (limits.queued_turns)" if self.queued else ""
            raise SpeechError("overloaded", self._full + waiting)

    @asynccontextmanager
    async def hold(self, timeout_s: float = 0, *, resuming: bool = False) -> AsyncIterator[None]:
        if not resuming:
            self.check()
        queue, granted = self._resuming if resuming else self._new, asyncio.Event()
        queue.append(granted)
        self._grant()
        try:
            await self._wait(granted, timeout_s)
            yield
        finally:
            if granted.is_set():
                self.taken -= 1
                self._grant()
            else:
                queue.remove(granted)

    async def _wait(self, granted: asyncio.Event, timeout_s: float) -> None:
        try:
            async with asyncio.timeout(timeout_s):
                await granted.wait()
        except TimeoutError:
            raise SpeechError("overloaded", f"{self._full}, and none ended within {timeout_s:g} s") from None

    def _grant(self) -> None:
        if self.taken < self.count and (queue := self._resuming or self._new):
            self.taken += 1
            queue.popleft().set()


class Admission:
    """A turn holds a seat while it speaks or its listener still has audio to hear, not while it is merely open."""

    def __init__(self, config: Config, capacity: int) -> None:
        limits, self._timeouts = config.limits, config.timeouts
        seats, full = limits.turns or capacity, "the server is full: "
        queue_depth = seats if limits.queued_turns is None else limits.queued_turns
        self.sockets = Places(limits.sockets, 0, f"{limits.sockets} sockets are open (limits.sockets)")
        self.turns = Places(limits.open_turns, 0, f"{full}{limits.open_turns} turns are open (limits.open_turns)")
        self.seats = Places(seats, queue_depth, f"{full}{seats} turns are speaking (limits.turns)")
        self._shares = {
            key.name: Places(key.turns, 0, f"this API key has its {key.turns} turns speaking (`turns` in api_keys)")
            for key in config.api_keys
            if isinstance(key, ApiKey) and key.turns
        }

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        self.seats.check()
        async with self.turns.hold():
            yield

    @asynccontextmanager
    async def seat(self, key_name: str, resuming: bool) -> AsyncIterator[None]:
        timeout_s = self._timeouts.stall_s if resuming else self._timeouts.queue_s
        async with AsyncExitStack() as held:
            for places in filter(None, (self._shares.get(key_name), self.seats)):
                await held.enter_async_context(places.hold(timeout_s, resuming=resuming))
            yield
