"""A front's end of the link: all that a session knows of the device."""

import asyncio
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from streamtts.link import messages
from streamtts.link.errors import SpeechError
from streamtts.link.messages import ONGOING, Abort, Call, Closing, Description, Event, Failed, Reply, ToDevice
from streamtts.link.speech import Audio, Encoded, Ending, Feed, Sampled, SegmentRequest, VoicePrompt


class Job:
    """Something that the device is doing or holding for its caller. Leaving its `with` block cancels it."""

    # Of a segment, once iterating for its audio has stopped.
    ending: Ending

    def __init__(self, cancel: Callable[[], None], feed: Callable[[Feed], None] = lambda feed: None) -> None:
        self.cancel, self.feed = cancel, feed
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        # May be replaced, to have the events pushed rather than read.
        self.deliver: Callable[[Event], None] = self._events.put_nowait

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    async def next_event(self) -> Any:
        event = await self._events.get()
        if isinstance(event, Failed):
            raise SpeechError(event.code, event.message)
        return event

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Audio | Sampled:
        event = await self.next_event()
        if isinstance(event, Ending):
            self.ending = event
            raise StopAsyncIteration
        return event

    async def finish(self) -> Ending:
        """Waits for a segment's end, discarding the audio."""
        with self:
            async for _ in self:
                pass
        return self.ending


class Link:
    """`send` reaches the device, in this process or another, and its messages are handed to `receive`.

    Every refusal is a SpeechError. A place or a seat is held until its job is cancelled.
    """

    def __init__(self, description: Description, send: Callable[[ToDevice], None]) -> None:
        self.description, self.send = description, send
        self.on_closing: Callable[[Closing], None] = lambda closing: None
        self._ids = itertools.count()
        self._jobs: dict[int, Job] = {}

    def speak(self, request: SegmentRequest) -> Job:
        return self._call(messages.Speak(request))

    async def open_socket(self) -> Job:
        job = self._call(messages.OpenSocket())
        try:
            await job.next_event()
        except BaseException:
            job.cancel()
            raise
        return job

    def open_turn(self) -> Job:
        """Like a seat's job, its first event is the grant."""
        return self._call(messages.OpenTurn())

    def take_seat(self, key_name: str, *, resuming: bool) -> Job:
        return self._call(messages.TakeSeat(key_name, resuming))

    async def encode(self, clip: messages.Encode) -> Encoded | None:
        return await self._ask(clip)

    async def check_voice(self, reference: VoicePrompt) -> None:
        await self._ask(messages.CheckVoice(reference))

    async def scrape(self, accept: str) -> messages.Scraped:
        return await self._ask(messages.Scrape(accept))

    def receive(self, message: Reply | Closing) -> None:
        if isinstance(message, Closing):
            self.on_closing(message)
        elif job := self._jobs.get(message.id):
            if not isinstance(message.event, ONGOING):
                del self._jobs[message.id]
            job.deliver(message.event)

    def _call(self, body: Any) -> Job:
        job_id = next(self._ids)
        job = self._jobs[job_id] = Job(partial(self._abort, job_id), partial(self._feed, job_id))
        self.send(Call(job_id, body))
        return job

    def _feed(self, job_id: int, feed: Feed) -> None:
        self.send(messages.More(job_id, feed))

    def _abort(self, job_id: int) -> None:
        if self._jobs.pop(job_id, None):
            self.send(Abort(job_id))

    async def _ask(self, body: Any) -> Any:
        with self._call(body) as job:
            return await job.next_event()
