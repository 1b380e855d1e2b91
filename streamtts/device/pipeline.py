"""The event loop's handle on the actors: segments in, audio out."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace

from streamtts.config.cores import usable_cores
from streamtts.config.pipeline import PipelineConfig
from streamtts.device.actors.mailbox import LoopMailbox
from streamtts.device.actors.supervisor import Supervisor
from streamtts.device.encoder.actor import EncodeJob, Encoder
from streamtts.device.engine.actor import Engine
from streamtts.device.engine.messages import Drop, Request
from streamtts.device.engine.randomness import random_key
from streamtts.device.vocoder.actor import Delivery, Vocoder
from streamtts.link.client import Job
from streamtts.link.errors import SpeechError
from streamtts.link.messages import Failed
from streamtts.link.speech import Ending, SegmentRequest, Stats, VoicePrompt
from streamtts.models.family import Family, Prompt
from streamtts.ops.graphs import GraphRunner

# What a segment is taken to reserve of the KV pool, reference and text included, as seconds of frames.
USUAL_SEGMENT_S = 20
RANDOM_CHARS_PER_SECOND = 15


class Pipeline:
    """A `Synthesizer`. It belongs to the loop that calls `start`."""

    def __init__(
        self, config: PipelineConfig, family: Family, engine: Engine, vocoder: Vocoder, encoder: Encoder, placement: str
    ) -> None:
        self.config = config
        self.family, self.engine, self.vocoder, self._encoder, self.placement = (
            family,
            engine,
            vocoder,
            encoder,
            placement,
        )
        self.frames_per_second = family.frames_per_second
        self.info, self.device = self.family.info, self._encoder.graphs.device
        self.voices: dict[str, VoicePrompt | None] = {"default": None, **self.family.voices}
        stats, turn_positions = self.engine.stats, int(USUAL_SEGMENT_S * self.family.frames_per_second)
        turns = min(stats.slots, max(1, stats.kv_positions // turn_positions))
        # A rule of thumb for how many segments can be spoken at once.
        self.capacity = min(turns, 4 * usable_cores()) if self.device.type == "cpu" else turns
        self.on_step: Callable[[float], None] = lambda seconds: None
        self.on_failure: Callable[[str], None] = lambda cause: None
        self._ids = itertools.count()
        self._segments: dict[int, Job] = {}
        self._supervisor: Supervisor | None = None
        self._cause = ""

    def start(self) -> None:
        self.engine.outbox, self.engine.on_step = self.vocoder.inbox, lambda seconds: self.on_step(seconds)
        self.vocoder.outbox = self._encoder.outbox = LoopMailbox(self._deliver)
        self._supervisor = Supervisor(self._fail)
        self._supervisor.start(self.engine, self._thread_setting(self.engine.runner.graphs))
        self._supervisor.start(self.vocoder, self._thread_setting(self.vocoder.decoder.graphs))
        self._supervisor.start(self._encoder, self._thread_setting(self._encoder.graphs))

    def watch(self) -> None:
        """From now on, an actor that is stuck for `hang_timeout_s` is a failure."""
        assert self._supervisor
        self._supervisor.watch(self.config.hang_timeout_s)

    async def stop(self) -> None:
        self._end_all("the server is stopping")
        if self._supervisor:
            await self._supervisor.stop()

    def check(self, request: SegmentRequest) -> None:
        self.prompt(request)

    def prompt(self, request: SegmentRequest) -> tuple[Prompt, int]:
        """The prompt, and how many frames fit after it."""
        family = self.family
        prompt = family.prompt(request.text, request.reference, request.description, request.language)
        room = min(family.context, self.engine.stats.kv_positions) - len(prompt.ids) - family.delay_steps
        if room < family.frames_per_second:
            raise SpeechError("too_long", "the reference and the text leave the model no room to speak")
        return prompt, room

    def speak(self, request: SegmentRequest, max_frames: int | None = None) -> Job:
        family, sampling = self.family, request.sampling
        prompt, room = self.prompt(request)
        segment_id, segment = self._open()
        self.engine.inbox.put(
            Request(
                id=segment_id,
                prompt=prompt,
                max_steps=min(max_frames or self._max_frames(request), room) + family.delay_steps,
                fixed_length=self.config.random_weights,
                random_key=random_key(sampling.seed, request.index),
                temperature=family.temperature if sampling.temperature is None else sampling.temperature,
                top_k=family.top_k if sampling.top_k is None else sampling.top_k,
                top_p=family.top_p if sampling.top_p is None else sampling.top_p,
                logprobs=request.logprobs,
                word_times=request.word_times,
                dry_at_s=request.dry_at_s,
                speed=request.speed,
            )
        )
        return segment

    async def encode(self, samples: np.ndarray, text: str) -> VoicePrompt:
        """`samples` are mono float32 at `info.reference_sample_rate`."""
        clip_id, job = self._open()
        self._encoder.inbox.put(EncodeJob(clip_id, samples))
        encoded = await job.finish()
        return VoicePrompt(text, encoded.frames, encoded.vector)

    def stats(self) -> Stats:
        return replace(self.engine.stats, vocoder_streams=self.vocoder.stream_count)

    def _max_frames(self, request: SegmentRequest) -> int:
        if not self.config.random_weights:
            return self.family.max_frames(request.text)
        seconds = len(request.text) / RANDOM_CHARS_PER_SECOND
        return self.config.random_frames or max(1, round(seconds * self.family.frames_per_second))

    @contextmanager
    def _thread_setting(self, graphs: GraphRunner) -> Iterator[None]:
        # The engine and the vocoder run at the same time, and their thread pools must not fight over cores.
        torch.set_num_threads(self.config.cpu_threads or max(1, min(4, usable_cores() // 2)))
        with graphs.active():
            yield

    def _open(self) -> tuple[int, Job]:
        if self._cause:
            raise SpeechError("internal", self._cause)
        segment_id = next(self._ids)
        self._segments[segment_id] = Job(partial(self._cancel, segment_id))
        return segment_id, self._segments[segment_id]

    def _cancel(self, segment_id: int) -> None:
        if self._segments.pop(segment_id, None):
            for actor in (self.engine, self.vocoder, self._encoder):
                actor.inbox.put(Drop(segment_id))

    def _deliver(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            if segment := self._segments.get(delivery.id):
                event = delivery.event
                if isinstance(event, Ending):
                    del self._segments[delivery.id]
                elif isinstance(event, SpeechError):
                    self._cancel(delivery.id)  # if the vocoder failed it, the engine does not know
                segment.deliver(Failed(event.code, event.message) if isinstance(event, SpeechError) else event)

    def _fail(self, cause: str) -> None:
        self.on_failure(cause)
        self._end_all(cause)

    def _end_all(self, cause: str) -> None:
        self._cause = self._cause or cause
        self._deliver([Delivery(segment_id, SpeechError("internal", cause)) for segment_id in self._segments])
