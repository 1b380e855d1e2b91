"""Owns the slots, and makes each step's batch from the rows that `policy.py` chooses. No torch.

It runs between two steps of the device, so no admission looks through all the waiting or all the running.
"""

import heapq
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from streamtts.device.engine import policy
from streamtts.device.engine.backbones.base import KVCache
from streamtts.device.engine.messages import Ended, Grown, Outcome, Request
from streamtts.device.engine.sequence import Sequence

# A new turn is served like a stream that has this much audio left.
NEW_TURN_LEAD_S = 0.5
# A GPU's matrix products are priced by the block of tokens: on an H100, 320 cost nearly what 512 do. So in a large
# batch, prompts wait a little for each other rather than open a block that they would leave mostly empty.
TOKEN_BLOCK, WORTH_A_BLOCK, LONGEST_GATHER_S = 256, 192, 0.025
# How much of the remembered step time is kept at each new one.
FADE = 0.8


@dataclass
class Batch:
    """One token of each decoding sequence, then the prefill chunks."""

    sequences: list[Sequence] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    decoding: int = 0
    # The step that each sequence takes. Only the last chunk can leave its prompt unfinished, and it takes none.
    steps: list[int] = field(default_factory=list)
    # The id of live text for each decoding sequence that has one, by its row.
    texts: dict[int, int] = field(default_factory=dict)

    @property
    def chunks(self) -> list[tuple[Sequence, int, int]]:
        """The sequence, start and length of each prefill chunk."""
        return list(zip(*(column[self.decoding :] for column in (self.sequences, self.starts, self.lengths))))


class Scheduler:
    def __init__(
        self,
        cache: KVCache,
        slots: int,
        prefill_chunk: int,
        prefix_cache: bool = True,
        clock: Callable[[], float] = time.monotonic,
        max_rows: int | None = None,
    ) -> None:
        """A step has at most `max_rows`. Any other slots are for segments that sit out."""
        self._cache, self._prefill_chunk, self._prefix_cache, self._now_s = cache, prefill_chunk, prefix_cache, clock
        self.slots, self.free_slots = slots, list(reversed(range(slots)))
        self.max_rows, self.seats = max_rows or slots, slots
        self.waiting: dict[int, Request] = {}
        self.deferred: set[int] = set()  # those of the waiting that are in the background
        self.running: dict[int, Sequence] = {}
        self._decoding: dict[int, Sequence] = {}
        # These two may still hold requests that have left, which are dropped when they are next met.
        self._deadlines: list[tuple[float, int]] = []  # a heap of the waiting, with their ids
        self._prefilling: list[Sequence] = []
        self.prefix_hits = self.prefix_misses = 0
        self._ended: list[Ended] = []
        self._batched_at_s = self._step_s = 0.0
        self._background = self._spare = 0  # of the running

    def submit(self, request: Request) -> None:
        self.waiting[request.id] = request
        if request.is_background:
            self.deferred.add(request.id)
        deadline_s = math.inf if request.is_background else request.dry_at_s or self._now_s() + NEW_TURN_LEAD_S
        heapq.heappush(self._deadlines, (deadline_s, request.id))

    def grow(self, grown: Grown) -> Sequence | None:
        """Returns the request's sequence, if it is running."""
        sequence = self.running.get(grown.id)
        if request := sequence.request if sequence else self.waiting.get(grown.id):
            request.prompt, request.max_steps = grown.prompt, min(request.max_steps, grown.max_steps)
        if sequence:
            sequence.update_step_limit()
            self._cache.shrink(sequence.slot, sequence.prompt_length + sequence.request.max_steps)
        return sequence

    def sounded(self, request_id: int, steps: int, dry_at_s: float) -> None:
        """The listener has been sent the audio of this many steps, which lasts until then."""
        if (sequence := self.running.get(request_id)) and not sequence.request.is_background:
            sequence.step_gain_s = sequence.request.step_audio_s
            unsent_s = (sequence.steps - steps) * sequence.step_gain_s
            sequence.dry_at_s = policy.deadline_s(dry_at_s + unsent_s, self._now_s())

    def record_step(self, seconds: float) -> None:
        self._step_s += (1 - FADE) * (seconds - self._step_s)

    def abort(self, request_id: int, outcome: Outcome = "cancelled", cause: str = "") -> None:
        self.deferred.discard(request_id)
        if self.waiting.pop(request_id, None):
            self._ended.append(Ended(request_id, outcome, cause=cause))
        elif request_id in self.running:
            self.end(self.running[request_id], outcome, cause)

    def next_waiting(self) -> Request | None:
        """Whoever will run dry first, if there is a slot and a row, and the next step can start to prefill it."""
        while self._deadlines and self._deadlines[0][1] not in self.waiting:
            heapq.heappop(self._deadlines)
        has_row = len(self.running) - self._spare < self.max_rows
        if not (self.waiting and self.free_slots and has_row and self._backlog() < self._prefill_chunk):
            return None
        request = self.waiting[self._deadlines[0][1]]
        return request if not request.is_background or self._has_room_for_background() else None

    def admit(self, request: Request) -> Sequence | None:
        """None if the cache has no room now. If the cache raises, the request is still waiting."""
        prompt, length = request.prompt, len(request.prompt.tokens)
        # The last position is always computed, as its hidden state gives the first frame.
        prefix = min(prompt.prefix, length - 1) if self._prefix_cache else 0
        cached = self._cache.admit(self.free_slots[-1], length + request.max_steps, prompt.prefix_key, prefix)
        if cached is None:
            return None
        del self.waiting[request.id]
        self.deferred.discard(request.id)
        self.prefix_hits += cached > 0
        self.prefix_misses += cached == 0
        sequence = self.running[request.id] = Sequence(request, self.free_slots.pop(), length, fed=cached)
        sequence.admitted_at_s = now_s = self._now_s()
        if not request.is_background:
            sequence.dry_at_s = policy.deadline_s(request.dry_at_s or now_s, now_s)
        self._background += request.is_background
        sequence.update_step_limit()
        self._prefilling.append(sequence)
        return sequence

    def next_batch(self) -> Batch | None:
        ready, now_s = [s for s in self._decoding.values() if s.steps < s.step_limit], self._now_s()
        decoding, self._spare = policy.choose(ready, self._load(), now_s)
        count, budget = len(decoding), self._prefill_budget(len(decoding))
        batch = Batch(decoding.copy(), [s.fed for s in decoding], [1] * count, count, [s.steps for s in decoding])
        for row, sequence in enumerate(decoding):
            if sequence.steps <= len(live_ids := sequence.request.prompt.live_ids):
                batch.texts[row] = live_ids[sequence.steps - 1]
            if gain_s := sequence.step_gain_s:
                sequence.dry_at_s = gain_s + (sequence.dry_at_s if sequence.dry_at_s > now_s else now_s)
            sequence.fed += 1
            sequence.steps += 1
        for sequence in self._prefilling:
            if budget and not sequence.over and len(batch.sequences) < self.max_rows:
                length = min(budget, sequence.prompt_length - sequence.fed)
                budget -= length
                batch.sequences.append(sequence)
                batch.starts.append(sequence.fed)
                batch.lengths.append(length)
                sequence.fed += length
                if sequence.fed == sequence.prompt_length:
                    batch.steps.append(0)
                    sequence.steps = 1
                    self._decoding[sequence.request.id] = sequence
        self._prefilling = [s for s in self._prefilling if not s.over and not s.steps]
        for sequence in batch.sequences:
            sequence.in_flight += 1
        return batch if batch.sequences else None

    def settle(self, batch: Batch, done: list[bool]) -> None:
        for sequence, step, stopped in zip(batch.sequences, batch.steps, done):
            if step == 0 and not sequence.over:
                self._cache.share_prefix(sequence.slot)
            if step + 1 == sequence.request.max_steps:
                self.end(sequence, "stop" if stopped or sequence.request.fixed_length else "length")
            elif stopped:
                self.end(sequence, "stop")
        self._land(batch)

    def fail(self, batch: Batch, cause: str) -> None:
        for sequence in batch.sequences:
            self.end(sequence, "failed", cause)
        self._land(batch)

    def end(self, sequence: Sequence, outcome: Outcome, cause: str = "") -> None:
        if not sequence.over:
            sequence.over = True
            self._decoding.pop(sequence.request.id, None)
            self._ended.append(Ended(sequence.request.id, outcome, self._now_s() - sequence.admitted_at_s, cause))
            self._release_if_idle(sequence)

    def take_ended(self) -> list[Ended]:
        ended, self._ended = self._ended, []
        return ended

    def audit(self) -> None:
        """With nothing running, nothing may be held. A leak would otherwise shrink the server in silence."""
        slots, positions = self.slots - len(self.free_slots), self._cache.positions_used
        if slots or positions:
            raise RuntimeError(f"nothing is running, yet {slots} slots and {positions} KV positions are held")

    @property
    def _live(self) -> int:
        return len(self.running) - self._background

    def _has_room_for_background(self) -> bool:
        rows = policy.background_rows(self.running.values(), self._live, self.max_rows, self._now_s())
        return self._held_share() < policy.BACKGROUND_SHARE and self._background < rows

    def _held_share(self) -> float:
        return max(len(self.running) / self.slots, self._cache.positions_used / self._cache.positions)

    def _load(self) -> policy.Load:
        held_share = max(self._held_share(), self._live / self.seats)
        prompts, tokens = sum(not s.over for s in self._prefilling), min(self._backlog(), self._prefill_chunk)
        return policy.Load(self.max_rows, prompts, tokens, self._step_s, held_share >= policy.CROWDED)

    def _backlog(self) -> int:
        return sum(s.prompt_length - s.fed for s in self._prefilling if not s.over)

    def _prefill_budget(self, decoding: int) -> int:
        now_s, backlog = self._now_s(), self._backlog()
        next_step_at_s, self._batched_at_s = 2 * now_s - self._batched_at_s, now_s
        spill = (decoding + backlog) % TOKEN_BLOCK
        if (
            2 * decoding >= TOKEN_BLOCK
            and 0 < spill <= backlog < self._prefill_chunk
            and spill < WORTH_A_BLOCK
            and next_step_at_s - self._prefilling[0].admitted_at_s < LONGEST_GATHER_S
        ):
            return backlog - spill
        return self._prefill_chunk

    def _land(self, batch: Batch) -> None:
        for sequence in batch.sequences:
            sequence.in_flight -= 1
            if sequence.over:
                self._release_if_idle(sequence)

    def _release_if_idle(self, sequence: Sequence) -> None:
        # With lookahead, a sequence that has ended is still in the next step, writing to its slot and pages.
        if not sequence.in_flight:
            del self.running[sequence.request.id]
            self._background -= sequence.request.is_background
            self._cache.release(sequence.slot)
            self.free_slots.append(sequence.slot)
