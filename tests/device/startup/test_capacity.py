import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from streamtts.device.startup import capacity
from streamtts.link.calls import Job
from streamtts.link.speech import Audio, Ending


class Steady:
    """A pipeline whose segments last 2 s, and which makes audio at a set speed on a clock of its own."""

    capacity, slots, voices, info = 16, 16, {"default": None}, SimpleNamespace(sample_rate=100)

    def __init__(self, xrt):
        self.xrt, self.now_s, self.cancelled = xrt, 0.0, []

    def speak(self, request):
        job = Job(lambda: self.cancelled.append(request))
        if self.xrt:
            self.now_s += 2 / self.xrt
            job.deliver(Audio(np.zeros(200, np.float32)))
            job.deliver(Ending("stop", 0.0, np.zeros(0)))
        return job


@pytest.mark.parametrize(("xrt", "seats"), [(1000, 600), (22, 16), (12, 10), (0.2, 1)])
async def test_seats_follow_the_speed_and_not_the_slots(monkeypatch, xrt, seats):
    pipeline = Steady(xrt)
    monkeypatch.setattr(capacity, "time", SimpleNamespace(monotonic=lambda: pipeline.now_s))
    assert await capacity.measure_capacity(pipeline) == seats


async def test_a_device_too_slow_to_finish_gets_one_seat_and_is_left_idle(monkeypatch):
    pipeline = Steady(0)
    monkeypatch.setattr(capacity, "TIMEOUT_S", 0.01)
    assert await capacity.measure_capacity(pipeline) == 1
    await asyncio.sleep(0)
    assert len(pipeline.cancelled) == pipeline.capacity
