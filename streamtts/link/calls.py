"""The two ends of a call: a `Line` makes calls, and an `Answerer` replies to them."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from streamtts.link.errors import SpeechError, as_speech_error
from streamtts.link.messages import ONGOING, Abort, Call, Event, Failed, More, Reply
from streamtts.link.speech import Audio, Ending, Feed, Sampled

Send = Callable[[Any], None]
LOST = Failed("internal", "the device failed, and is being started again")


class Job:
    """Something that the other end is doing or holding for its caller. Leaving its `with` block cancels it."""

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


class Line:
    """`send` reaches the other end, in this process or another, and its replies are handed to `receive`."""

    def __init__(self, send: Send) -> None:
        self.send = send
        # Whether the other end wants new work, and whether it has gone.
        self.is_serving, self.is_lost = True, False
        self._ids = itertools.count()
        self._jobs: dict[int, Job] = {}

    def call(self, body: Any) -> Job:
        job_id = next(self._ids)
        job = self._jobs[job_id] = Job(partial(self._abort, job_id), partial(self._feed, job_id))
        if self.is_lost:
            self.lose()
        else:
            self.send(Call(job_id, body))
        return job

    async def ask(self, body: Any) -> Any:
        with self.call(body) as job:
            return await job.next_event()

    def receive(self, reply: Reply) -> None:
        if job := self._jobs.get(reply.id):
            if not isinstance(reply.event, ONGOING):
                del self._jobs[reply.id]
            job.deliver(reply.event)

    def lose(self) -> None:
        """Fails every call, and those to come."""
        self.is_serving, self.is_lost = False, True
        while self._jobs:
            self._jobs.popitem()[1].deliver(LOST)

    def _feed(self, job_id: int, feed: Feed) -> None:
        self.send(More(job_id, feed))

    def _abort(self, job_id: int) -> None:
        if self._jobs.pop(job_id, None):
            self.send(Abort(job_id))


class Answerer(ABC):
    """The calls that one line has open."""

    def __init__(self, send: Send) -> None:
        self.send = send
        self._calls: dict[int, Job | asyncio.Task[None]] = {}

    def receive(self, message: Any) -> None:
        if isinstance(message, Call):
            self._calls[message.id] = asyncio.create_task(self._run(message))
        elif isinstance(message, Abort) and message.id in self._calls:
            self._calls.pop(message.id).cancel()

    def lose(self) -> None:
        """The caller has gone: its work stops, and what it held is freed."""
        while self._calls:
            self._calls.popitem()[1].cancel()

    @abstractmethod
    async def _answer(self, call: Call) -> Event:
        """Returns the call's last event."""

    async def _run(self, call: Call) -> None:
        try:
            self._reply(call.id, await self._answer(call))
        except Exception as error:
            self._fail(call.id, error)

    def _fail(self, call_id: int, error: Exception) -> None:
        refusal = as_speech_error(error)
        self._reply(call_id, Failed(refusal.code, refusal.message))

    def _reply(self, call_id: int, event: Event) -> None:
        if not isinstance(event, ONGOING):
            self._calls.pop(call_id, None)
        self.send(Reply(call_id, event))
