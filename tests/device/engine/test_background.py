"""Books beside calls, in a seeded simulation of the real scheduler with no model."""

import random
import statistics

import pytest

from streamtts.device.engine.scheduler import Scheduler
from tests.device.engine.test_scheduler import Cache, admit_all, request

SLOTS, FRAME_S, SEGMENT_STEPS, SEGMENTS = 64, 0.04, 100, 3


class Room(Cache):
    positions = 1 << 20
    positions_used = 0


def simulate(seed, calls_per_s, books):
    """Returns each call's wait for its first frame, the gaps, the segments that each book got, and the rows run."""
    rng, now_s, next_id = random.Random(seed), 1.0, iter(range(10**9))
    scheduler = Scheduler(Room(pages=4096), SLOTS, 256, clock=lambda: now_s)
    owners, waits_s, gaps, progress, rows, call_at_s = {}, [], 0, [0] * books, 0, 2.0

    def submit(owner, **fields):
        owners[request_id := next(next_id)] = owner
        scheduler.submit(request(request_id, steps=SEGMENT_STEPS, step_audio_s=FRAME_S, fixed_length=True, **fields))

    for book in range(books):
        submit(book, is_background=True)
    while now_s < 30:
        while call_at_s <= now_s:
            submit({"came_s": call_at_s, "dry_s": None, "left": SEGMENTS})
            call_at_s += rng.expovariate(calls_per_s)
        admit_all(scheduler)
        batch = scheduler.next_batch()
        now_s += 0.004 + 0.0002 * sum(batch.lengths if batch else ())
        for sequence in batch.sequences[: len(batch.steps)] if batch else ():
            rows += 1
            if isinstance(call := owners[sequence.request.id], dict):
                waits_s += [now_s - call["came_s"]] * (call["dry_s"] is None)
                gaps += call["dry_s"] is not None and call["dry_s"] < now_s
                call["dry_s"] = max(call["dry_s"] or 0, now_s) + FRAME_S
        if batch:
            scheduler.settle(batch, [False] * len(batch.steps))
        for ended in scheduler.take_ended():
            if isinstance(owner := owners.pop(ended.id), int):
                progress[owner] += 1
                submit(owner, is_background=True)
            elif owner["left"] > 1:
                owner["left"] -= 1
                submit(owner, dry_at_s=owner["dry_s"])
    return waits_s, gaps, progress, rows


@pytest.mark.parametrize("seed", range(3))
def test_books_cost_no_call_a_gap_or_a_long_wait_and_still_fill_the_engine_and_all_move_on(seed):
    alone_s, _, _, rows_alone = simulate(seed, 3, 0)
    waits_s, gaps, progress, rows = simulate(seed, 3, 96)
    assert not gaps and max(waits_s) < 0.1 and statistics.median(waits_s) < statistics.median(alone_s) + 0.01
    assert rows > 2 * rows_alone and min(progress) >= max(progress) - 2 > 0


def test_books_move_on_even_while_some_call_is_always_pressed():
    assert sum(simulate(0, 9, 4)[2]) >= 4
