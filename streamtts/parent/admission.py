"""Who may open a socket or a turn, and who may speak now, on which device."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager

from streamtts.config import Config
from streamtts.config.keys import api_keys, shares
from streamtts.link.messages import OpenTurn, TakeSeat
from streamtts.parent.places import Places, SharedPlaces
from streamtts.parent.roster import Member, pick


class Admission:
    """A turn holds a seat while it speaks or its listener still has speech to hear, not while it is merely open."""

    def __init__(self, config: Config, seats: int) -> None:
        """`seats` are those that all the devices start with."""
        limits, self._timeouts, self._all_seats = config.limits, config.timeouts, seats
        self._most_seats = limits.turns
        queue_depth = seats if limits.queued_turns is None else limits.queued_turns
        self.sockets = SharedPlaces(limits.sockets, "sockets are open (limits.sockets)")
        self.turns = SharedPlaces(limits.open_turns, "turns are open (limits.open_turns)")
        self.seats = Places(seats, queue_depth, "the server is full: {} turns are speaking (limits.turns)")
        # Seats of their own, for the engine gives these turns only the time that the others leave.
        self.background = Places(seats, 0, "")
        self._key_seats: dict[str, Places] = {}
        self._devices: list[Member] = []
        self._has_device = asyncio.Event()
        self.set_keys(config)

    def set_keys(self, config: Config) -> None:
        self._shares = shares(config, self._all_seats)
        full, old = "this API key has its {} turns speaking (`turns` in api_keys)", self._key_seats
        self._key_seats = {}
        for key in api_keys(config):
            if key.turns:
                self._key_seats[key.name] = places = old.get(key.name) or Places(0, 0, full)
                places.resize(key.turns)

    def set_devices(self, serving: list[Member]) -> None:
        self._devices = serving
        if serving:
            seats = sum(device.seats for device in serving)
            for places in (self.seats, self.background):
                places.resize(min(self._most_seats or seats, seats))
            self._has_device.set()
        else:
            self._has_device.clear()

    def socket(self, key_name: str) -> AbstractContextManager[None]:
        return self.sockets.hold(key_name, self._shares.get(key_name, 1))

    def turn(self, asked: OpenTurn) -> AbstractContextManager[None]:
        if not asked.may_wait:
            self.seats.check()
        return self.turns.hold(asked.key_name, self._shares.get(asked.key_name, 1))

    @asynccontextmanager
    async def seat(self, asked: TakeSeat) -> AsyncIterator[Member]:
        timeout_s = self._timeouts.stall_s if asked.resuming else self._timeouts.queue_s
        pool = self.background if asked.is_background else self.seats
        await self._wait_for_device()
        async with AsyncExitStack() as held:
            for places in filter(None, (self._key_seats.get(asked.key_name), pool)):
                waiting = places.hold(None) if asked.is_background else places.hold(timeout_s, resuming=asked.resuming)
                await held.enter_async_context(waiting)
            await self._wait_for_device()
            device = pick(self._devices, asked.voice)
            device.taken += 1
            try:
                yield device
            finally:
                device.taken -= 1

    async def _wait_for_device(self) -> None:
        """With no limit: the server exits if a device cannot be started again."""
        while not self._devices:
            await self._has_device.wait()
