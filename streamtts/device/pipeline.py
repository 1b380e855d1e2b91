"""The event loop's handle on the actors: segments in, audio out."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace

from streamtts.config.cores import default_threads, usable_cores
from streamtts.config.pipeline import PipelineConfig
from streamtts.device.actors.mailbox import LoopMailbox
from streamtts.device.actors.supervisor import Supervisor
from streamtts.device.encoder.actor import EncodeJob, Encoder
from streamtts.device.engine.actor import Engine
from streamtts.device.engine.messages import Drop, Grown, Seats
from streamtts.device.requests import RequestMaker
from streamtts.device.seats import SeatMeter
from streamtts.device.vocoder.actor import Delivery, Vocoder
from streamtts.link.calls import Job
from streamtts.link.errors import SpeechError, as_speech_error
from streamtts.link.messages import Failed
from streamtts.link.speech import Audio, Encoded, Ending, Feed, SegmentRequest, Stats, VoicePrompt
from streamtts.models.family import Family
from streamtts.ops.graphs import GraphRunner

# Until one is running, a segment is taken to reserve this many seconds of frames in the KV pool, its prompt included.
USUAL_SEGMENT_S = 20


class Pipeline:
    """A `Synthesizer`. It belongs to the loop that calls `start`."""

    def __init__(
        self,
        config: PipelineConfig,
        family: Family,
        engine: Engine,
        vocoder: Vocoder,
        encoder: Encoder,
        placement: str,
        commit: str = "",
    ) -> None:
        self.config, self.family, self.placement, self.commit = config, family, placement, commit
        self.engine, self.vocoder, self._encoder = engine, vocoder, encoder
        self._request = RequestMaker(config, family, engine.stats.kv_positions)
        self.frames_per_second = family.frames_per_second
        self.info, self.device = self.family.info, self._encoder.graphs.device
        self.voices: dict[str, VoicePrompt | None] = {"default": None, **self.family.voices}
        slots = engine.stats.slots
        self._most_slots = min(slots, 4 * usable_cores()) if self.device.type == "cpu" else slots
        # A rule of thumb for how many segments can be spoken at once.
        self.capacity = min(self.slots, engine.scheduler.max_rows)
        self.on_step: Callable[[float], None] = lambda seconds: None
        self.on_failure: Callable[[str], None] = lambda cause: None
        self.on_seats: Callable[[int], None] = lambda seats: None
        self._ids = itertools.count()
        self._jobs: dict[int, Job] = {}
        self._unstarted: set[int] = set()  # growing segments that have too little text for the engine
        self._speaking: dict[int, float] = {}  # the speed of each live segment that has all its text
        self._meter: SeatMeter | None = None
        self._supervisor: Supervisor | None = None
        self._cause = ""

    @property
    def slots(self) -> int:
        """How many segments the engine can hold, if each reserves as much of the KV pool as those running do."""
        stats = self.engine.stats
        each = stats.kv_positions_used / stats.running if stats.running else USUAL_SEGMENT_S * self.frames_per_second
        return min(self._most_slots, max(1, int(stats.kv_positions / each)))

    def start(self) -> None:
        self.engine.outbox, self.engine.on_step = self.vocoder.inbox, lambda seconds: self.on_step(seconds)
        self.vocoder.outbox = self._encoder.outbox = LoopMailbox(self._deliver)
        self.vocoder.on_sounded = self.engine.inbox.put
        self._supervisor = Supervisor(self._fail)
        self._supervisor.start(self.engine, self._thread_setting(self.engine.runner.graphs))
        self._supervisor.start(self.vocoder, self._thread_setting(self.vocoder.decoder.graphs))
        self._supervisor.start(self._encoder, self._thread_setting(self._encoder.graphs))

    def watch(self) -> None:
        """From now on, an actor that is stuck for `hang_timeout_s` is a failure."""
        assert self._supervisor
        self._supervisor.watch(self.config.hang_timeout_s)

    def set_seats(self, seats: int, *, follows_device: bool) -> None:
        """With `follows_device`, this is only the first count, and `on_seats` is told of the later ones."""
        self.engine.inbox.put(Seats(seats))
        self._meter = SeatMeter(seats, time.monotonic()) if follows_device else None

    async def stop(self) -> None:
        self._end_all("the server is stopping")
        if self._supervisor:
            await self._supervisor.stop()

    def check(self, request: SegmentRequest) -> None:
        self._request(0, request)

    def speak(self, request: SegmentRequest, max_frames: int | None = None) -> Job:
        segment_id = next(self._ids)
        first = self._request(segment_id, request, max_frames)
        segment = self._open(segment_id)
        segment.feed = partial(self._feed, segment_id, request)
        self._count_as_speaking(segment_id, request)
        if first:
            self.engine.inbox.put(first)
        else:
            self._unstarted.add(segment_id)
        return segment

    async def encode(self, samples: np.ndarray, text: str) -> VoicePrompt:
        """`samples` are mono float32 at `info.reference_sample_rate`."""
        return replace(await self._encode(samples, None), text=text)

    async def adopt(self, speech: VoicePrompt, samples: np.ndarray) -> VoicePrompt:
        """A voice from a segment that the model has spoken."""
        return await self._encode(samples, speech) if self.family.cloner else speech

    def stats(self) -> Stats:
        return replace(self.engine.stats, vocoder_streams=self.vocoder.stream_count)

    def _feed(self, segment_id: int, request: SegmentRequest, feed: Feed) -> None:
        if segment_id not in self._jobs:
            return
        request = replace(request, text=feed.text, layout="live" if feed.is_last else "growing")
        self._count_as_speaking(segment_id, request)
        try:
            grown = self._request(segment_id, request)
        except Exception as error:
            return self._deliver([Delivery(segment_id, as_speech_error(error))])
        if grown and segment_id in self._unstarted:
            self._unstarted.remove(segment_id)
            self.engine.inbox.put(grown)
        elif grown:
            self.engine.inbox.put(Grown(segment_id, grown.prompt, grown.max_steps))

    def _count_as_speaking(self, segment_id: int, request: SegmentRequest) -> None:
        if request.layout != "growing" and not request.is_background:
            self._measure([])
            self._speaking[segment_id] = request.speed

    def _measure(self, deliveries: list[Delivery]) -> None:
        if meter := self._meter:
            before, speed = meter.seats, self._speaking.get
            samples = sum(len(x.event.samples) / speed(x.id, 1) for x in deliveries if isinstance(x.event, Audio))
            meter.record(len(self._speaking), samples / self.info.sample_rate, self.slots, time.monotonic())
            if meter.seats != before:
                self.engine.inbox.put(Seats(meter.seats))
                self.on_seats(meter.seats)

    async def _encode(self, samples: np.ndarray, speech: VoicePrompt | None) -> VoicePrompt:
        with self._open(clip_id := next(self._ids)) as job:
            self._encoder.inbox.put(EncodeJob(clip_id, samples, speech))
            return (await job.next_event()).reference

    @contextmanager
    def _thread_setting(self, graphs: GraphRunner) -> Iterator[None]:
        torch.set_num_threads(self.config.cpu_threads or default_threads())
        with graphs.active():
            yield

    def _open(self, job_id: int) -> Job:
        if self._cause:
            raise SpeechError("internal", self._cause)
        job = self._jobs[job_id] = Job(partial(self._cancel, job_id))
        return job

    def _cancel(self, segment_id: int) -> None:
        self._unstarted.discard(segment_id)
        self._speaking.pop(segment_id, None)
        if self._jobs.pop(segment_id, None):
            for actor in (self.engine, self.vocoder, self._encoder):
                actor.inbox.put(Drop(segment_id))

    def _deliver(self, deliveries: list[Delivery]) -> None:
        self._measure(deliveries)
        for delivery in deliveries:
            if segment := self._jobs.get(delivery.id):
                event = delivery.event
                if isinstance(event, Ending | Encoded):
                    del self._jobs[delivery.id]
                    self._speaking.pop(delivery.id, None)
                elif isinstance(event, SpeechError):
                    self._cancel(delivery.id)  # if the vocoder failed it, the engine does not know
                segment.deliver(Failed(event.code, event.message) if isinstance(event, SpeechError) else event)

    def _fail(self, cause: str) -> None:
        self.on_failure(cause)
        self._end_all(cause)

    def _end_all(self, cause: str) -> None:
        self._cause = self._cause or cause
        self._deliver([Delivery(segment_id, SpeechError("internal", cause)) for segment_id in self._jobs])
