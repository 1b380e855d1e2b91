"""The device's end of the link. It answers every front's calls from one pipeline, one admission and one cache."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, Self

from cachetools import LRUCache

from streamtts.config import Config
from streamtts.device.admission import Admission
from streamtts.device.metrics import Metrics
from streamtts.device.synthesizer import Synthesizer
from streamtts.link import messages
from streamtts.link.client import Job, Link
from streamtts.link.errors import as_speech_error
from streamtts.link.messages import ONGOING, Closing, Description, Event, Failed, Reply, ToDevice
from streamtts.link.shared import SharedWork
from streamtts.link.speech import Encoded, SegmentRequest

CACHED_ENCODINGS = 1024
# Each torch call lets go of the GIL, and by default would wait up to 5 ms to get it back from a busy session.
GIL_SWITCH_S = 0.0005
# A voice is of no use unless there is room for at least this after it.
SHORT_TEXT = "Hello there, and welcome."


class Device:
    def __init__(self, config: Config, pipeline: Synthesizer, capacity: int) -> None:
        self.pipeline = pipeline
        self.admission = Admission(config, capacity)
        self.metrics = Metrics(pipeline, self.admission)
        seats, rate = self.admission.seats, pipeline.frames_per_second
        self.description = Description(pipeline.info, rate, pipeline.voices, seats.count, seats.queue_depth)
        self.fronts: set[FrontCalls] = set()
        self.closing: Closing | None = None
        self.closed = asyncio.Event()
        # Both are keyed by the hash of the clip's file.
        self._encodings: LRUCache[str, Encoded] = LRUCache(CACHED_ENCODINGS)
        self._encoding: SharedWork[Encoded] = SharedWork()
        pipeline.on_failure = lambda cause: self.close(drain=False, failure=cause)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close(drain=False)
        for front in list(self.fronts):
            front.lose()

    def link(self) -> Link:
        """For sessions in this process. Messages are handed over as they are."""
        sys.setswitchinterval(GIL_SWITCH_S)
        front = FrontCalls(self, lambda message: link.receive(message))
        link = Link(self.description, front.receive)
        return link

    def close(self, *, drain: bool, failure: str | None = None) -> None:
        """Tells every front to finish its turns, or to fail them, and then to stop."""
        self.closing = Closing(drain, failure or self.failure)
        self.closed.set()
        for front in self.fronts:
            front.send(self.closing)

    def stop_if_drained(self) -> None:
        if self.closing and self.closing.drain and all(front.is_drained for front in self.fronts):
            self.close(drain=False)

    @property
    def failure(self) -> str | None:
        return self.closing.failure if self.closing else None

    async def encode(self, clip: messages.Encode) -> Encoded | None:
        async def work() -> Encoded:
            assert clip.samples is not None
            reference = await self.pipeline.encode(clip.samples, "")
            encoded = self._encodings[clip.sha256] = Encoded(reference, clip.seconds, clip.warnings)
            return encoded

        if known := self._encodings.get(clip.sha256):
            return known
        if clip.samples is None and clip.sha256 not in self._encoding.tasks:
            return None
        return await self._encoding.join(clip.sha256, work)


class FrontCalls:
    """One front as the device sees it: the calls that it has open."""

    def __init__(self, device: Device, send: Callable[[Reply | Closing], None]) -> None:
        self._device, self.send = device, send
        self._calls: dict[int, Job | asyncio.Task[None]] = {}
        self.is_drained = False
        device.fronts.add(self)
        if device.closing:
            send(device.closing)

    def receive(self, message: ToDevice) -> None:
        match message:
            case messages.Call(call_id, messages.Speak(request)):
                self._speak(call_id, request)
            case messages.Call(call_id, body):
                self._calls[call_id] = asyncio.create_task(self._answer(call_id, body))
            case messages.More(call_id, feed) if isinstance(segment := self._calls.get(call_id), Job):
                segment.feed(feed)
            case messages.Abort(call_id) if call_id in self._calls:
                self._calls.pop(call_id).cancel()
            case messages.Report():
                self._device.metrics.record(message)
            case messages.Drained():
                self.is_drained = True
                self._device.stop_if_drained()

    def lose(self) -> None:
        """The front has gone: its segments stop, and its places and seats are freed."""
        self._device.fronts.discard(self)
        while self._calls:
            self._calls.popitem()[1].cancel()
        self._device.stop_if_drained()

    def _speak(self, call_id: int, request: SegmentRequest) -> None:
        try:
            segment = self._calls[call_id] = self._device.pipeline.speak(request)
            segment.deliver = partial(self._reply, call_id)
        except Exception as error:
            self._fail(call_id, error)

    async def _answer(self, call_id: int, body: Any) -> None:
        device = self._device
        try:
            match body:
                case messages.OpenSocket():
                    await self._hold(call_id, device.admission.sockets.hold())
                case messages.OpenTurn():
                    await self._hold(call_id, device.admission.turn())
                case messages.TakeSeat(key_name, resuming):
                    await self._hold(call_id, device.admission.seat(key_name, resuming))
                case messages.Encode():
                    self._reply(call_id, await device.encode(body))
                case messages.CheckVoice(reference):
                    device.pipeline.check(SegmentRequest(text=SHORT_TEXT, reference=reference))
                    self._reply(call_id, None)
                case messages.Scrape(accept):
                    self._reply(call_id, device.metrics.scrape(accept))
        except Exception as error:
            self._fail(call_id, error)

    async def _hold(self, call_id: int, place: AbstractAsyncContextManager[None]) -> None:
        async with place:
            self._reply(call_id, messages.Granted())
            await asyncio.Future()  # until the call is aborted

    def _fail(self, call_id: int, error: Exception) -> None:
        refusal = as_speech_error(error)
        self._reply(call_id, Failed(refusal.code, refusal.message))

    def _reply(self, call_id: int, event: Event) -> None:
        if not isinstance(event, ONGOING):
            self._calls.pop(call_id, None)
        self.send(Reply(call_id, event))
