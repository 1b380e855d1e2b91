"""Faults in the engine's own bookkeeping."""

import numpy as np
import pytest
import torch

from streamtts.device.engine.backbones.pages import Pages
from tests.device.engine.harness import Driver, family_of

BRIEF = {"max_frames": 3, "fixed_length": True}


def test_running_out_of_memory_at_admission_fails_that_request_alone(monkeypatch):
    driver = Driver(family_of(), slots=2)
    expected = driver.speak("go on.", **BRIEF)
    running = driver.submit("go on.", **BRIEF)
    driver.step(2)

    def fail_once(*args):
        monkeypatch.undo()
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Pages, "reserve", fail_once)
    failed, waiting = driver.submit("go on.", **BRIEF), driver.submit("go on.", **BRIEF)
    driver.run()
    assert driver.endings[failed].outcome == "failed"
    assert "OutOfMemoryError" in driver.endings[failed].cause
    assert np.array_equal(driver.frames(running), expected)
    assert np.array_equal(driver.frames(waiting), expected)
    driver.assert_all_free()


def test_an_idle_engine_notices_leaked_pages(monkeypatch):
    driver = Driver(family_of())
    monkeypatch.setattr(driver.engine.runner.backbone, "release", lambda slot: None)
    with pytest.raises(RuntimeError, match="KV positions are held"):
        driver.speak("go on.", **BRIEF)
