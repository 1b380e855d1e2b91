"""Who takes each step, in seeded simulations. With `everyone_runs`, a test shows that its load needs the policy."""

import contextlib
import math
import random
from statistics import median
from unittest.mock import patch

import pytest

from streamtts.device.engine import policy
from streamtts.device.engine.sequence import Sequence
from tests.device.engine.simulation import FRAME_S, Simulation
from tests.device.engine.test_scheduler import request

seeds = pytest.mark.parametrize("seed", range(3))


def everyone_runs():
    return patch.object(policy, "PRESSED_S", math.inf)


def both_ways(scenario):
    for setting in (contextlib.nullcontext(), everyone_runs()):
        with setting:
            result = scenario()
        yield result


@seeds
def test_no_listener_runs_dry_while_another_has_time_to_spare_and_all_finish(seed):
    def scenario():
        """A slow device, on which a step of over 12 rows takes longer than its frames play."""
        rng, simulation = random.Random(seed), Simulation(step_s=0.003, token_s=0.003, silent_steps=2)
        for _ in range(6):
            simulation.add(1 + rng.random(), [400] * 4)
        for _ in range(8):
            simulation.add(14 + rng.random() * 2, [rng.randint(100, 150)])
        assert all(listener.has_finished for listener in simulation.run().listeners)
        return sum(listener.gaps for listener in simulation.listeners)

    gaps, gaps_without = both_ways(scenario)
    assert gaps == 0 < gaps_without


@seeds
def test_callers_who_interrupt_wait_less_as_little_is_made_that_they_never_hear(seed):
    def scenario():
        simulation = Simulation(silent_steps=18)
        calls = simulation.add_calls(seed, 20, 20, leave_after_s=(1.2, 3.2))
        simulation.run()
        return median(call.wait_s for call in calls), sum(call.gaps for call in calls)

    (wait_s, gaps), (wait_without_s, _) = both_ways(scenario)
    assert not gaps and wait_s < 0.2 < wait_without_s


@pytest.mark.parametrize(
    ("turns", "keys"),
    [(1, {}), (16, {"silent_steps": 18}), (32, {"silent_steps": 1})],
    ids=["alone", "half a batch", "nobody is late"],
)
def test_the_engine_runs_at_full_speed_unless_someone_gains_by_it_not_doing_so(turns, keys):
    def scenario():
        rng, simulation = random.Random(0), Simulation(**keys)
        for _ in range(turns):
            simulation.add(1 + rng.random(), [rng.randint(70, 150) for _ in range(3)])
        return simulation.run().rows

    rows, rows_without = both_ways(scenario)
    assert rows == rows_without


def test_a_download_that_is_far_ahead_of_real_time_is_not_left_silent_for_long():
    simulation, frames = Simulation(silent_steps=24), []
    download = simulation.add(1, [100] * 500)
    for index in range(900):
        simulation.add(20 + index / 15, [110] * 3, leaves_after_s=2.5)
    for second in range(30, 80, 15):
        simulation.run(second)
        frames.append(download.frames)
    assert download.dry_at_s > simulation.now_s + 30 and frames == sorted(set(frames))


@pytest.mark.parametrize(("slots", "seats"), [(40, 100), (64, 40)])
def test_segments_that_sit_out_do_not_use_up_the_slots_or_the_seats(slots, seats):
    simulation, held = Simulation(slots=slots, silent_steps=24), []
    simulation.scheduler.seats = seats
    for index in range(300):
        simulation.add(1 + index * 0.125, [110] * 3)
    for second in range(1, 40):
        scheduler = simulation.run(second).scheduler
        held.append(len(scheduler.running) + len(scheduler.waiting))
    assert 32 < max(held) < 40 and not any(listener.gaps for listener in simulation.listeners)


@pytest.mark.parametrize(
    ("waited_s", "is_crowded", "rows"), [(0.2, False, 6), (0.2, True, 31), (0.1, False, 22), (0.1, True, 31)]
)
def test_a_step_is_small_while_someone_is_late_and_full_while_the_engine_is_crowded(waited_s, is_crowded, rows):
    dry_at_s = [10 - waited_s, *range(12, 60)]
    ready = [Sequence(request(i, step_audio_s=FRAME_S), i, 1, 1, dry_at_s=at_s) for i, at_s in enumerate(dry_at_s)]
    load = policy.Load(max_rows=32, prompts=1, prompt_tokens=10, step_s=0.01, is_crowded=is_crowded)
    assert policy.choose(ready[::-1], load, now_s=10).rows == ready[:rows]


@seeds
def test_books_cost_no_call_a_gap_or_a_long_wait_and_still_fill_the_engine_and_all_move_on(seed):
    alone, shared = (Simulation(max_rows=64, silent_steps=0) for _ in range(2))
    books = [shared.add(1, [100] * 50, is_book=True) for _ in range(96)]
    calls_alone, calls = (simulation.add_calls(seed, 3, 28) for simulation in (alone, shared))
    assert sum(shared.run(30).rows) > 2 * sum(alone.run(30).rows)
    assert not any(call.gaps for call in calls) and max(call.wait_s for call in calls) < 0.1
    full_step_s = shared.step_s + shared.token_s * shared.max_rows  # which may be under way when a call comes
    assert median(call.wait_s for call in calls) < median(call.wait_s for call in calls_alone) + full_step_s
    spoken = [book.frames // 100 for book in books]
    assert min(spoken) >= max(spoken) - 2 > 0


def test_books_move_on_even_while_some_call_is_always_pressed():
    simulation = Simulation()
    simulation.add_calls(0, 9, 30)
    books = [simulation.add(5, [100] * 50, is_book=True) for _ in range(4)]
    simulation.run(30)
    assert all(book.frames * FRAME_S > 3 for book in books)
