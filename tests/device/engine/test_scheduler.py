"""The scheduler and the page accounts together, with no model."""

import random
import zlib
from collections import Counter

import numpy as np
import pytest

from streamtts.device.engine.backbones.pages import Pages
from streamtts.device.engine.messages import Grown, Request
from streamtts.device.engine.randomness import fill_uniform, random_key
from streamtts.device.engine.scheduler import Scheduler
from streamtts.models.prompt import Prompt
from streamtts.ops.reference import PAGE
from tests.models.prompts import ids_of


class Cache:
    """Records what each position holds, so that a page given out twice or shared too early shows."""

    def __init__(self, pages):
        self.pages, self.rows, self.content = Pages(pages), {}, {}
        self.shrink, self.share_prefix, self.release = self.pages.shrink, self.pages.share_prefix, self.pages.release
        self.positions = pages * PAGE

    @property
    def positions_used(self):
        return self.pages.used * PAGE

    def admit(self, slot, length, key, prefix_length):
        if reserved := self.pages.reserve(slot, length, key, prefix_length):
            self.rows[slot] = [page * PAGE + i for page in reserved[0] for i in range(PAGE)]
            return reserved[1]

    def run(self, batch):
        for sequence, start, length in zip(batch.sequences, batch.starts, batch.lengths):
            request, rows = sequence.request, self.rows[sequence.slot]
            wanted = (ids_of(request.prompt) + [f"frame of {request.id}"] * request.max_steps)[: start + length]
            self.content.update(zip(rows[start:], wanted[start:]))
            assert [self.content.get(row) for row in rows[: start + length]] == wanted


def request(request_id, voice=0, prefix=0, text=5, steps=5, **fields):
    prompt = Prompt(tokens=np.array([voice] * prefix + [100 + request_id] * text)[:, None], prefix=prefix)
    return Request(id=request_id, prompt=prompt, max_steps=steps, **fields)


def admit_all(scheduler):
    ids = []
    while (waiting := scheduler.next_waiting()) and scheduler.admit(waiting):
        ids.append(waiting.id)
    return ids


@pytest.mark.parametrize("seed", range(40))
def test_random_admits_cancels_stops_and_faults_leave_everything_free(seed):
    rng, cache, chunk = random.Random(seed), Cache(pages=14), random.Random(seed).choice([3, 16, 64])
    scheduler, endings, flight, submitted = Scheduler(cache, 4, chunk), Counter(), None, 0
    while submitted < 60 or scheduler.running or scheduler.waiting:
        if submitted < 60 and rng.random() < 0.3:
            voice = rng.randrange(5)
            scheduler.submit(request(submitted, voice, voice * 13, rng.randint(1, 30), rng.randint(1, 40)))
            submitted += 1
        if rng.random() < 0.1:
            scheduler.abort(rng.randint(submitted - 6, submitted + 1))
        if scheduler.running and rng.random() < 0.1:
            sequence = rng.choice(list(scheduler.running.values()))
            scheduler.grow(Grown(sequence.request.id, sequence.request.prompt, sequence.steps + rng.randint(1, 9)))
        admit_all(scheduler)
        decoding = {s for s in scheduler.running.values() if not s.over and 0 < s.steps < s.request.max_steps}
        if batch := scheduler.next_batch():
            assert decoding == set(batch.sequences[: batch.decoding])
            assert sum(batch.lengths[batch.decoding :]) <= chunk
            if rng.random() < 0.02:
                batch = scheduler.fail(batch, "a fault")
            else:
                cache.run(batch)
        if seed % 2:
            batch, flight = flight, batch
        if batch:
            assert not {s.slot for s in batch.sequences} & set(scheduler.free_slots)
            scheduler.settle(batch, [rng.random() < 0.05 for _ in batch.steps])
        endings.update(ended.id for ended in scheduler.take_ended())
    endings.update(ended.id for ended in scheduler.take_ended())
    assert endings == Counter(range(60))
    assert sorted(scheduler.free_slots) == [0, 1, 2, 3]
    assert cache.pages.used == 0
    assert sorted(cache.pages.reserve(0, 14 * PAGE, b"", 0)[0]) == list(range(14))


def test_a_segment_whose_text_turns_out_short_makes_room_for_another():
    scheduler, growing = Scheduler(Cache(pages=8), slots=2, prefill_chunk=64), request(0, steps=7 * PAGE)
    scheduler.submit(growing)
    scheduler.submit(request(1, steps=5 * PAGE))
    assert admit_all(scheduler) == [0]
    scheduler.grow(Grown(0, growing.prompt, PAGE))
    assert admit_all(scheduler) == [1]


def test_a_stream_about_to_run_dry_comes_first_and_a_new_one_next():
    scheduler = Scheduler(Cache(pages=9), slots=3, prefill_chunk=64)
    for request_id, dry_at_s in enumerate([float("inf"), None, 1e-9]):
        scheduler.submit(request(request_id, dry_at_s=dry_at_s))
    assert admit_all(scheduler) == [2, 1, 0]


@pytest.mark.parametrize(
    ("decoding", "step_s", "prompts", "tokens"),
    [
        (250, 0.007, [80, 80, 80], [256, 256, 478]),
        (250, 0.007, [80, 0, 0, 0], [256, 256, 256, 312]),
        (250, 0.007, [300, 0], [512, 256]),
        (250, 0.05, [80], [330]),
        (130, 0.007, [80], [210]),
        (100, 0.007, [200], [300]),
        (250, 0.007, [600], [762]),
    ],
    ids=["gathered", "not for long", "whole blocks go", "slow steps", "it fits", "a small batch", "a full chunk"],
)
def test_prompts_gather_rather_than_open_a_block_of_tokens(decoding, step_s, prompts, tokens):
    scheduler, sizes = Scheduler(Cache(pages=400), slots=256, prefill_chunk=512, clock=lambda: len(sizes) * step_s), []
    for texts in [[1] * decoding, *([text] if text else [] for text in prompts)]:
        for text in texts:
            scheduler.submit(request(len(scheduler.running), text=text, steps=9))
            scheduler.admit(scheduler.next_waiting())
        sizes.append(sum(scheduler.next_batch().lengths))
    assert sizes == [decoding, *tokens]


def uniform(keys, steps, draws):
    fill_uniform(keys, steps.astype(np.float32), out := np.empty((draws, len(keys)), np.float32))
    return out


def test_draws_are_uniform_and_differ_by_seed_segment_step_and_place():
    keys = np.array([random_key(seed, segment) for seed in range(5) for segment in range(5)] * 40, np.uint64)
    draws = uniform(keys, np.arange(1000) // 25, 8)
    assert 0 < draws.min() < draws.max() < 1
    assert len(np.unique(draws)) > 7980
    assert abs(np.histogram(draws, 10, (0, 1))[0] - 800).max() < 100


@pytest.mark.parametrize(
    ("draws", "checksum"), [(0, 0), (1, 3224840177), (8, 2073250630), (11, 1604831143), (256, 228273376)]
)
def test_a_seed_gives_the_draws_that_it_gave_in_the_first_release(draws, checksum):
    keys, steps = np.array([random_key(seed, seed % 3) for seed in range(200)], np.uint64), np.arange(200) * 20
    alone = [uniform(keys[row : row + 1], steps[row : row + 1], draws) for row in range(200)]
    assert zlib.crc32(uniform(keys, steps, draws).tobytes()) == zlib.crc32(np.hstack(alone).tobytes()) == checksum
