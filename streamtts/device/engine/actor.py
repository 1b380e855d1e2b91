"""The engine's loop: take messages, launch the next step, then settle the one before."""

import logging
import time
from collections.abc import Callable

import numpy as np

from streamtts.device.actors.actor import Actor
from streamtts.device.engine.messages import Drawn, Drop, Grown, Opened, Request, Seats, Sounded, StepOutput, ToEngine
from streamtts.device.engine.pacing import Pacer
from streamtts.device.engine.runner import Flight, Runner
from streamtts.device.engine.scheduler import Batch, Scheduler
from streamtts.link.speech import Stats

log = logging.getLogger(__name__)

# How long the vocoder has the GPU and the GIL to itself for an urgent frame: about what one decode takes.
HEAD_START_S = 0.0015


class Engine(Actor[ToEngine, StepOutput]):
    name = "engine"

    def __init__(self, scheduler: Scheduler, runner: Runner, lookahead: bool) -> None:
        super().__init__()
        self.scheduler, self.runner, self.lookahead = scheduler, runner, lookahead
        self.on_step: Callable[[float], None] = lambda seconds: None
        self._flight: Flight | None = None
        self._pacer, self._resolved_at_s = Pacer(), 0.0
        self._opened: list[Opened] = []
        self._publish_stats()

    def receive(self, message: ToEngine) -> None:
        match message:
            case Request():
                self._opened.append(Opened(message.id, message.dry_at_s, message.speed, message.prompt.lead_in))
                self.scheduler.submit(message)
            case Grown() if sequence := self.scheduler.grow(message):
                self.runner.admit(sequence)
            case Sounded():
                self.scheduler.sounded(message.id, message.frames + self.runner.lm.delay_steps, message.dry_at_s)
            case Drop():
                self.scheduler.abort(message.id)
            case Seats():
                self.scheduler.seats = message.count

    def work(self) -> bool:
        began_s = time.monotonic()
        self._admit()
        batch = self.scheduler.next_batch()
        flight, launch_s = self._launch(batch) if batch else None, time.monotonic() - began_s
        is_urgent = self.lookahead and self._is_urgent(batch)
        if self.lookahead and not is_urgent:
            flight, self._flight = self._flight, flight
        output = StepOutput(self._opened, [], np.empty(0), [], [], 0.0)
        if flight is not None:
            self._resolve(flight, output)
            self._pacer.record(output.step_s, launch_s)
        self._opened, output.ended = [], self.scheduler.take_ended()
        output.deferred = len(self.scheduler.deferred)
        self._publish_stats()
        if output.opened or output.step_s or output.ended:
            self.outbox.put(output)
        if is_urgent:
            time.sleep(HEAD_START_S)
        elif self._flight and (slack_s := self._resolved_at_s + self._pacer.slack_s() - time.monotonic()) > 0:
            time.sleep(slack_s)
        if not self.scheduler.running:
            self.scheduler.audit()
        return bool(batch or flight)  # with neither, whatever is running is waiting for text

    def _is_urgent(self, batch: Batch | None) -> bool:
        """Whether the step gives a turn its first audio, and no other request is running that a pause would delay."""
        if not batch or self._flight or batch.decoding or len(self.scheduler.running) > 1 or self.runner.lm.delay_steps:
            return False
        return bool(batch.steps) and batch.sequences[0].request.dry_at_s is None

    def _admit(self) -> None:
        while request := self.scheduler.next_waiting():
            try:
                if (sequence := self.scheduler.admit(request)) is None:
                    return
                self.runner.admit(sequence)
            except Exception as error:
                self.scheduler.abort(request.id, "failed", self._survive(error))

    def _launch(self, batch: Batch) -> Flight | None:
        try:
            return self.runner.launch(batch)
        except Exception as error:
            self.scheduler.fail(batch, self._survive(error))
            return None

    def _resolve(self, flight: Flight, output: StepOutput) -> None:
        result, sequences = self.runner.resolve(flight), flight.batch.sequences
        now_s = time.monotonic()
        output.step_s, self._resolved_at_s = now_s - max(flight.launched_at_s, self._resolved_at_s), now_s
        self.on_step(output.step_s)
        self.scheduler.record_step(output.step_s)
        # A sequence that ended while this step was in flight has a row in it, which is dropped.
        kept = [row for row, valid in enumerate(result.valid) if valid and not sequences[row].over]
        output.ids, output.frames = [sequences[row].request.id for row in kept], result.frames.take(kept, 0)
        if result.drawn is not None:
            for sequence, codes, logprobs, forced in zip(sequences[: len(result.valid)], *result.drawn):
                if sequence.request.logprobs and not sequence.over:
                    lists = codes.astype(int).tolist(), logprobs.tolist(), forced.astype(bool).tolist()
                    output.drawn.append(Drawn(sequence.request.id, *lists))
        if result.attended.size:
            # The probe's first head is for whole text, and its last for live text.
            output.attended = {
                request.id: request.prompt.text_ends[whole if request.prompt.layout == "whole" else live]
                for sequence, whole, live in zip(sequences, *(result.attended[:, head].tolist() for head in (0, -1)))
                if (request := sequence.request).word_times and request.prompt.text_ends and not sequence.over
            }
        self.scheduler.settle(flight.batch, result.done)

    def _survive(self, error: Exception) -> str:
        log.exception("A step failed")
        self.runner.graphs.synchronize()  # a faulted device raises again here, which kills the actor
        return f"the engine failed: {type(error).__name__}"

    def _publish_stats(self) -> None:
        """A snapshot, as other threads may not look at the scheduler."""
        scheduler, cache = self.scheduler, self.runner.backbone
        self.stats = Stats(
            waiting=len(scheduler.waiting),
            running=len(scheduler.running),
            slots=scheduler.slots,
            kv_positions_used=cache.positions_used,
            kv_positions=cache.positions,
            prefix_hits=scheduler.prefix_hits,
            prefix_misses=scheduler.prefix_misses,
        )
