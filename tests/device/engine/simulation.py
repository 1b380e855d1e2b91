"""Calls and books on the real scheduler, with no model: a step takes a time that grows with its tokens."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass, field

from streamtts.device.engine.scheduler import Scheduler
from tests.device.engine.test_scheduler import Cache, admit_all, request

FRAME_S = 0.04


@dataclass
class Listener:
    came_s: float
    segments: list[int]  # the steps of each that is still to start
    is_book: bool = False
    wait_s: float = math.inf
    dry_at_s: float | None = None
    gaps: int = 0
    frames: int = 0
    request_id: int = -1
    has_finished: bool = False


@dataclass
class Simulation:
    max_rows: int = 32
    slots: int = 64
    step_s: float = 0.004
    token_s: float = 0.0002
    # A segment's first sound takes this many steps, and is three frames long.
    silent_steps: int = 8
    now_s: float = 1.0
    listeners: list[Listener] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)

    def __post_init__(self):
        self.scheduler = Scheduler(Cache(pages=4096), self.slots, 256, clock=lambda: self.now_s, max_rows=self.max_rows)
        self._events, self._ids, self._owners = [], itertools.count(), {}

    def add(self, at_s, segments, leaves_after_s=None, is_book=False):
        self.listeners.append(listener := Listener(at_s, list(segments), is_book))
        heapq.heappush(self._events, (at_s, next(self._ids), self._submit, listener))
        if leaves_after_s:
            heapq.heappush(self._events, (at_s + leaves_after_s, next(self._ids), self._leave, listener))
        return listener

    def add_calls(self, seed, per_s, until_s, leave_after_s=None):
        rng, at_s, calls = random.Random(seed), 2.0, []
        while (at_s := at_s + rng.expovariate(per_s)) < until_s:
            segments = [rng.randint(70, 150) for _ in range(3)]
            calls.append(self.add(at_s, segments, leave_after_s and rng.uniform(*leave_after_s)))
        return calls

    def run(self, until_s=math.inf):
        while self.now_s < until_s and (self._events or self._owners):
            while self._events and self._events[0][0] <= self.now_s:
                *_, happen, listener = heapq.heappop(self._events)
                happen(listener)
            self._step()
        return self

    def _step(self):
        scheduler = self.scheduler
        admit_all(scheduler)
        batch = scheduler.next_batch()
        self.now_s += (step_s := self.step_s + self.token_s * sum(batch.lengths if batch else ()))
        if batch:
            assert len(batch.steps) <= self.max_rows
            self.rows.append(len(batch.steps))
            scheduler.record_step(step_s)
            for sequence, step in zip(batch.sequences, batch.steps):
                self._hear(sequence.request.id, step)
            scheduler.settle(batch, [False] * len(batch.steps))
        for ended in scheduler.take_ended():
            listener = self._owners.pop(ended.id)
            listener.has_finished = not listener.segments
            if listener.segments:
                self._submit(listener)

    def _hear(self, request_id, step):
        if step < self.silent_steps:
            return
        listener, frames = self._owners[request_id], 3 if step == self.silent_steps else 1
        listener.frames += frames
        listener.wait_s = min(listener.wait_s, self.now_s - listener.came_s)
        listener.gaps += (listener.dry_at_s or math.inf) < self.now_s
        listener.dry_at_s = max(listener.dry_at_s or 0, self.now_s) + frames * FRAME_S
        if step == self.silent_steps:
            self.scheduler.sounded(request_id, step + 1, listener.dry_at_s)

    def _submit(self, listener):
        listener.request_id = next(self._ids)
        self._owners[listener.request_id] = listener
        fields = {"dry_at_s": math.inf if listener.is_book else listener.dry_at_s, "is_background": listener.is_book}
        steps = listener.segments.pop(0)
        self.scheduler.submit(request(listener.request_id, steps=steps, step_audio_s=FRAME_S, **fields))

    def _leave(self, listener):
        listener.segments.clear()
        self.scheduler.abort(listener.request_id)
