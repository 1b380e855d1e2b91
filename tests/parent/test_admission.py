import asyncio
import contextlib
import random
import statistics

import pytest

from streamtts.config import ApiKey, Config
from streamtts.link.errors import SpeechError
from streamtts.link.messages import TakeSeat
from streamtts.parent.admission import Admission
from streamtts.parent.places import Places
from streamtts.parent.roster import Member
from tests.clock import StoppedLoop


@pytest.mark.parametrize("seed", range(20))
async def test_random_arrivals_timeouts_and_cancels_never_overfill_or_lose_a_seat(seed):
    rng, admission = random.Random(seed), Places(3, 2, "full")
    speaking, tasks, served = set(), [], []

    async def turn(name, resuming, timeout_s, ticks):
        try:
            async with admission.hold(timeout_s, resuming=resuming):
                speaking.add(name)
                served.append(name)
                for _ in range(ticks):
                    await asyncio.sleep(0)
        except SpeechError as error:
            assert error.code == "overloaded"
            assert not resuming or timeout_s == 0
        finally:
            speaking.discard(name)

    for name in range(300):
        tasks.append(asyncio.create_task(turn(name, rng.random() < 0.2, rng.choice([0, 600]), rng.randrange(12))))
        if rng.random() < 0.4:
            rng.choice(tasks[-6:]).cancel()
        await asyncio.sleep(0)
        assert len(speaking) <= admission.taken <= 3
        assert admission.taken == 3 or not admission.queued
    await asyncio.wait(tasks)
    assert not any(task.exception() for task in tasks if not task.cancelled())
    assert (admission.taken, admission.queued) == (0, 0)
    assert 50 < len(served) < 300


@pytest.mark.parametrize(
    ("count", "load", "queue_s", "most_refused", "longest_median_s"),
    [(50, 0.7, 1, 0, 0), (50, 1.3, 1, 0.35, 0), (400, 1.08, 1, 0.12, 0.02), (400, 1.3, 3, 0, 2)],
    ids=["below capacity", "far past it", "just past it", "a queue that was made long"],
)
def test_those_admitted_are_quick_below_capacity_and_past_it(count, load, queue_s, most_refused, longest_median_s):
    rng, seats, waits_s, refused = random.Random(0), Places(count, 2 * count, "full"), [], []

    async def turn():
        came_s = loop.time()
        try:
            async with seats.hold(queue_s):
                waits_s.append(loop.time() - came_s)
                await asyncio.sleep(rng.uniform(1, 3))
        except SpeechError:
            refused.append(came_s)

    async def calls():
        turns = []
        for _ in range(2000):
            turns.append(asyncio.create_task(turn()))
            await loop.advance(rng.expovariate(load * count / 2))
        for _ in range(100):
            await loop.advance(0.1)
        await asyncio.gather(*turns)

    with contextlib.closing(loop := StoppedLoop()):
        loop.run_until_complete(calls())
    assert statistics.median(waits_s) <= longest_median_s and len(refused) <= most_refused * 2000


def admitting(*seats, **keys):
    admission = Admission(Config(**keys), sum(seats))
    admission.set_devices([Member(index, None, "", count) for index, count in enumerate(seats)])
    return admission


async def test_a_key_past_its_share_is_refused_while_other_keys_get_the_free_seats():
    admission = admitting(3, api_keys=(ApiKey(name="trial", key="a", turns=1), ApiKey(name="paid", key="b")))
    trial, paid = TakeSeat("trial", False), TakeSeat("paid", False)
    async with admission.seat(trial), admission.seat(paid):
        with pytest.raises(SpeechError, match="this API key has its 1 turns"):
            await admission.seat(trial).__aenter__()
        async with admission.seat(paid):
            assert admission.seats.taken == 3
    async with admission.seat(trial):
        assert admission.seats.taken == 1


@pytest.mark.parametrize("seed", range(5))
async def test_turns_fill_unequal_devices_evenly_and_overfill_none(seed):
    rng, admission, devices = random.Random(seed), admitting(40, 20, 60), set()
    async with contextlib.AsyncExitStack() as held:
        for _ in range(120):
            devices.add(await held.enter_async_context(admission.seat(TakeSeat("", False, rng.choice("abc")))))
            loads = [device.taken / device.seats for device in devices]
            assert max(loads) <= 1 and max(loads) - min(loads) < 0.16
        assert [device.taken for device in sorted(devices, key=lambda device: device.index)] == [40, 20, 60]


async def test_a_voice_goes_back_to_the_device_that_has_it():
    admission = admitting(100, 100)
    a, b = TakeSeat("", False, "a"), TakeSeat("", False, "b")
    async with admission.seat(a) as first, admission.seat(b) as second, admission.seat(b) as third:
        assert first is not second is third
    async with admission.seat(b) as fourth:
        assert fourth is second
