"""The path that an accelerator takes, on a CPU: buckets, padding, replayed graphs and copies that land late."""

import math

import numpy as np
import pytest

from streamtts.device.engine import probe, runner
from streamtts.device.engine.messages import Sounded
from tests.device.engine import accelerator
from tests.device.engine.harness import Driver, family_of

TEXTS = ("the kettle is on.", "no.", "who is there?")
FIELDS = {"fixed_length": True, "temperature": 0.7, "top_k": 30, "logprobs": True, "word_times": True}
HEAD = probe.Head(5, 3)


def converse(driver, first_sits_out=False):
    """Requests join and leave, so that the batch passes through every size. The first one has slot 0."""
    ids = []
    for index, text in enumerate(TEXTS):
        ids.append(driver.submit(text, max_frames=6 - 2 * index, random_key=index, **FIELDS))
        driver.step(2)
        if first_sits_out:
            driver.engine.receive(Sounded(ids[0], 0, math.inf))
    driver.run()
    return [(driver.frames(x).tolist(), [drawn.codes for drawn in driver.drawn[x]], driver.attended[x]) for x in ids]


@pytest.fixture(scope="module")
def eager():
    return converse(Driver(family_of(kernels=False), head=HEAD, lookahead=False))


@pytest.fixture
def build(eager, monkeypatch):
    def build(graphs_prefill=False, **keys):
        family = family_of(kernels=False)
        accelerator.install(monkeypatch)
        monkeypatch.setattr(family.lm, "context", 64)
        monkeypatch.setattr(family.lm.stacks[0].ops, "ragged", graphs_prefill)
        return Driver(family, head=HEAD, prefill_chunk=12, **keys)

    return build


@pytest.mark.parametrize("graphs_prefill", [False, True])
def test_graphs_give_what_eager_steps_give(build, eager, graphs_prefill):
    driver = build(graphs_prefill)
    assert converse(driver) == eager
    graphs = driver.engine.runner.graphs
    assert graphs.replays > 20
    assert (graphs.eager_runs == 0) == graphs_prefill
    driver.assert_all_free()


def test_with_more_slots_than_rows_a_request_sits_out_and_goes_on_as_it_would_have(build, eager):
    driver = build(graphs_prefill=True, max_rows=1)
    driver.engine.scheduler._now_s = lambda: 1.0
    assert converse(driver, first_sits_out=True) == eager
    assert list(driver.endings) == [1, 2, 0] and driver.engine.runner.graphs.eager_runs == 0
    driver.assert_all_free()


def test_reading_a_result_before_its_fence_would_show(build, eager, monkeypatch):
    driver = build()
    monkeypatch.setattr(runner.Fence, "wait", lambda self: None)
    assert converse(driver) != eager


def test_padding_rows_aimed_at_slot_0_would_show(build, eager):
    driver = build()
    settings = runner.RowFields.of(driver.engine.runner._settings)
    np.putmask(settings.slot, settings.slot >= driver.engine.stats.slots, 0)
    assert converse(driver)[0] != eager[0]
