import asyncio
import random

import pytest

from streamtts.config import ApiKey, Config
from streamtts.device.admission import Admission, Places
from streamtts.link.errors import SpeechError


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


async def test_a_key_past_its_share_is_refused_while_other_keys_get_the_free_seats():
    keys = ApiKey(name="trial", key="a", turns=1), ApiKey(name="paid", key="b")
    admission = Admission(Config(api_keys=keys), 3)
    async with admission.seat("trial", False), admission.seat("paid", False):
        with pytest.raises(SpeechError, match="this API key has its 1 turns"):
            await admission.seat("trial", False).__aenter__()
        async with admission.seat("paid", False):
            assert admission.seats.taken == 3
    async with admission.seat("trial", False):
        assert admission.seats.taken == 1
