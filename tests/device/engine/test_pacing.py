"""The next step is launched late, but never so late that the device would wait for it."""

import random
from unittest.mock import patch

from streamtts.device.engine.pacing import REMEMBERED_STEPS, Pacer
from tests.device.engine.harness import Driver, family_of


def test_the_slowest_recent_launch_would_end_within_the_quickest_recent_step():
    rng, pacer, history = random.Random(0), Pacer(), []
    for _ in range(200):
        history.append((rng.uniform(0.004, 0.006), rng.uniform(0.0003, 0.001)))
        pacer.record(*history[-1])
        steps_s, launches_s = zip(*history[-REMEMBERED_STEPS:])
        assert pacer.slack_s() + max(launches_s) < min(steps_s)
        assert pacer.slack_s() > 0.002 if len(history) >= REMEMBERED_STEPS else pacer.slack_s() < 0


def test_the_engine_waits_only_with_a_step_in_flight_and_after_it_has_sent_the_last_ones_frames():
    driver, unread = Driver(family_of()), []
    for _ in range(2):
        driver.submit("Hello.", max_frames=3, fixed_length=True)
    with (
        patch.object(Pacer, "slack_s", lambda pacer: 1e12),
        patch("time.sleep", lambda seconds: unread.extend(driver.engine.outbox.drain(wait=False) or [None])),
    ):
        driver.run()
    # The step that is settled last has none behind it.
    assert [len(output.ids) for output in unread][-2:] == [2, 2] and len(driver.endings) == 2
