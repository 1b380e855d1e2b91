"""The parent's end of the link. It answers the fronts' calls, and tells them of the devices and of each other."""

import asyncio
import contextlib
from typing import Any

import msgspec
from cachetools import FIFOCache
from msgspec.structs import replace

from streamtts.config import Config
from streamtts.link import messages
from streamtts.link.calls import Answerer, Line, Send
from streamtts.link.errors import SpeechError
from streamtts.link.messages import Call, Closing, Description, Event, Granted, Held
from streamtts.parent.admission import Admission
from streamtts.parent.metrics import Metrics
from streamtts.parent.roster import Member

# A scrape takes a device's last figures rather than wait longer than this for new ones.
INSPECT_S = 1.0
# Far more than are used in the minutes that one lasts.
SPENT_TOKENS = 1 << 18


class Parent:
    def __init__(self, config: Config, devices: list[Description]) -> None:
        """The first device's voices are the server's, so `default` is one speaker on all of them."""
        self.config = config
        self.admission = Admission(config, config.limits.turns or sum(device.seats for device in devices))
        self.devices: dict[int, Member] = {}
        self.fronts: set[FrontCalls] = set()
        self.metrics = Metrics(self.admission, self.devices)
        self.closing: Closing | None = None
        self.closed = asyncio.Event()
        seats = self.admission.seats
        placement = "; ".join(device.placement for device in devices)
        self.description = replace(devices[0], seats=seats.count, queued_turns=seats.queue_depth, placement=placement)
        self._devices_left = len(devices)
        self._spent: FIFOCache[str, None] = FIFOCache(SPENT_TOKENS)

    @property
    def failure(self) -> str | None:
        return self.closing.failure if self.closing else None

    def add_device(self, member: Member) -> None:
        self.devices[member.index] = member
        self._announce(messages.DeviceUp(member.index, member.path))

    def recount(self, member: Member, seats: int) -> None:
        member.seats = seats
        self._count_seats()

    def retire_device(self, index: int) -> None:
        if member := self.devices.get(index):
            member.line.is_serving = False
            self._announce(messages.DeviceLeaving(index))

    def remove_device(self, index: int) -> None:
        if self.devices.pop(index, None):
            self._announce(messages.DeviceDown(index))

    def give_up_device(self, cause: str) -> None:
        """The server goes on with the others, if there are any."""
        self._devices_left -= 1
        if not self._devices_left:
            self.close(drain=False, failure=cause)

    def describe(self, device: Description) -> None:
        """The server has new weights."""
        self.description = replace(self.description, info=device.info, voices=device.voices)
        self.tell_fronts(self.description)

    def reconfigure(self, config: Config) -> None:
        self.config = config
        self.admission.set_keys(config)
        self.tell_fronts(messages.Reconfigure(msgspec.json.encode(config)))

    def close(self, *, drain: bool, failure: str | None = None) -> None:
        """Tells every front to finish its turns, or to fail them, and then to stop."""
        self.closing = Closing(drain, failure or self.failure)
        self.closed.set()
        self.tell_fronts(self.closing)

    def stop_if_drained(self) -> None:
        if self.closing and self.closing.drain and all(front.is_drained for front in self.fronts):
            self.close(drain=False)

    def tell_fronts(self, message: messages.ToFront) -> None:
        for front in self.fronts:
            front.send(message)

    def share_holdings(self, budget: str, key_name: str) -> None:
        total_bytes = sum(front.held.get((budget, key_name), 0) for front in self.fronts)
        for front in self.fronts:
            front.send(Held(budget, key_name, total_bytes - front.held.get((budget, key_name), 0)))

    def spend(self, token: str) -> None:
        if token in self._spent:
            raise SpeechError("unauthorized", "this single-use token has been used")
        self._spent[token] = None

    async def inspect(self, member: Member) -> None:
        status: messages.Status = await member.line.ask(messages.Inspect())
        member.stats = status.stats
        self.metrics.record_steps(member.index, status.steps_s)

    async def scrape(self, asked: messages.Scrape) -> messages.Scraped:
        with contextlib.suppress(TimeoutError, SpeechError):
            await asyncio.wait_for(asyncio.gather(*map(self.inspect, self.devices.values())), INSPECT_S)
        return self.metrics.scrape(asked)

    def _announce(self, message: messages.ToFront) -> None:
        self.tell_fronts(message)
        self._count_seats()

    def _count_seats(self) -> None:
        self.admission.set_devices([member for member in self.devices.values() if member.line.is_serving])


class FrontCalls(Answerer):
    """One front as the parent sees it."""

    def __init__(self, parent: Parent, send: Send) -> None:
        super().__init__(send)
        self._parent = parent
        self.line = Line(send)
        self.is_drained = False
        self.held: dict[tuple[str, str], int] = {}

    def greet(self) -> None:
        """Tells the front all that the others know. Its description comes last, and lets it start."""
        parent = self._parent
        parent.fronts.add(self)
        for member in parent.devices.values():
            self.send(messages.DeviceUp(member.index, member.path))
            if not member.line.is_serving:
                self.send(messages.DeviceLeaving(member.index))
        self.send(parent.description)
        for holding in {holding for front in parent.fronts for holding in front.held}:
            parent.share_holdings(*holding)
        if parent.closing:
            self.send(parent.closing)

    def receive(self, message: Any) -> None:
        match message:
            case messages.Report():
                self._parent.metrics.record(message)
            case messages.Reply():
                self.line.receive(message)
            case Held(budget, key_name, size_bytes):
                self.held[budget, key_name] = size_bytes
                self._parent.share_holdings(budget, key_name)
            case messages.Drained():
                self.is_drained = True
                self._parent.stop_if_drained()
            case _:
                super().receive(message)

    def lose(self) -> None:
        super().lose()
        self._parent.fronts.discard(self)
        for holding in self.held:
            self._parent.share_holdings(*holding)
        self._parent.stop_if_drained()

    async def _answer(self, call: Call) -> Event:
        admission = self._parent.admission
        match call.body:
            case messages.OpenSocket(key_name):
                with admission.socket(key_name):
                    await self._grant(call)
            case messages.OpenTurn():
                with admission.turn(call.body):
                    await self._grant(call)
            case messages.TakeSeat():
                async with admission.seat(call.body) as device:
                    await self._grant(call, device.index)
            case messages.Spend(token):
                self._parent.spend(token)
            case messages.Scrape():
                return await self._parent.scrape(call.body)
        return None

    async def _grant(self, call: Call, device: int = 0) -> None:
        self._reply(call.id, Granted(device))
        await asyncio.Future()  # until the call is aborted
