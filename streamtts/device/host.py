"""The device's end of the link. It answers every front's calls from one pipeline and one cache of clips."""

import asyncio
import socket
from collections import deque
from functools import partial

from cachetools import LRUCache

from streamtts.device.synthesizer import Synthesizer
from streamtts.link import messages
from streamtts.link.calls import Answerer, Job, Send
from streamtts.link.channel import Channel
from streamtts.link.messages import Call, Description, Event, ToDevice
from streamtts.link.shared import SharedWork
from streamtts.link.speech import Encoded, SegmentRequest

CACHED_ENCODINGS = 1024
# Far more than an engine takes between two of the parent's looks.
KEPT_STEPS = 1 << 16
# A voice is of no use unless there is room for at least this after it.
SHORT_TEXT = "Hello there, and welcome."


class Device:
    def __init__(self, pipeline: Synthesizer, capacity: int) -> None:
        self.pipeline = pipeline
        self.description = Description(
            pipeline.info,
            pipeline.frames_per_second,
            pipeline.voices,
            capacity,
            placement=pipeline.placement,
            commit=pipeline.commit,
        )
        # Both are keyed by the hash of the clip's file.
        self._encodings: LRUCache[str, Encoded] = LRUCache(CACHED_ENCODINGS)
        self._encoding: SharedWork[Encoded] = SharedWork()
        self._steps_s: deque[float] = deque(maxlen=KEPT_STEPS)
        pipeline.on_step = self._steps_s.append

    async def listen(self, listener: socket.socket) -> None:
        """Answers the fronts that connect to a Unix socket, until it is cancelled."""
        listener.setblocking(False)
        async with asyncio.TaskGroup() as fronts:
            while True:
                end, _ = await asyncio.get_running_loop().sock_accept(listener)
                fronts.create_task(self.answer(await Channel.open(end, ToDevice)))

    async def answer(self, channel: Channel) -> None:
        """Returns once the other end has gone."""
        calls = DeviceCalls(self, channel.send)
        try:
            async for message in channel:
                calls.receive(message)
        finally:
            calls.lose()
            channel.abort()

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

    def status(self) -> messages.Status:
        steps_s = [self._steps_s.popleft() for _ in range(len(self._steps_s))]  # the engine's thread appends meanwhile
        return messages.Status(self.pipeline.stats(), steps_s)


class DeviceCalls(Answerer):
    def __init__(self, device: Device, send: Send) -> None:
        super().__init__(send)
        self._device = device

    def receive(self, message: ToDevice) -> None:
        match message:
            case Call(call_id, messages.Speak(request)):
                self._speak(call_id, request)
            case messages.More(call_id, feed) if isinstance(segment := self._calls.get(call_id), Job):
                segment.feed(feed)
            case _:
                super().receive(message)

    def _speak(self, call_id: int, request: SegmentRequest) -> None:
        try:
            segment = self._calls[call_id] = self._device.pipeline.speak(request)
            segment.deliver = partial(self._reply, call_id)
        except Exception as error:
            self._fail(call_id, error)

    async def _answer(self, call: Call) -> Event:
        match call.body:
            case messages.Encode():
                return await self._device.encode(call.body)
            case messages.CheckVoice(reference):
                self._device.pipeline.check(SegmentRequest(text=SHORT_TEXT, reference=reference))
            case messages.Inspect():
                return self._device.status()
        return None
