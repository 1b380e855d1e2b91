"""For every family, a request's frames depend on the request alone, and it can be cancelled at any point."""

from importlib import import_module

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from torch.overrides import TorchFunctionMode

from streamtts.device.engine.probe import all_heads
from streamtts.device.startup import heads
from tests.device.engine.harness import Driver, family_of
from tests.models.prompts import ids_of

TEXT = "the kettle is on."
SAMPLED = {"temperature": 0.7, "top_k": 30, "top_p": 0.9, "random_key": 5}


class Case:
    def __init__(self, name, folder):
        nano = name == "nano"
        self.family = family_of(name if nano else import_module(f"tests.models.{name}.tiny").write_checkpoint(folder))
        # A random model's stops mean nothing, so those run to a set length, and are sampled so that they vary.
        self.fields = {} if nano else {"max_frames": 8, "fixed_length": True, **SAMPLED}
        self.voices = [self.family.voices["slow"], self.family.voices["fast"]] if nano else [*map(self.clone, (1, 2))]
        self.expected = self.speak(Driver(self.family, lookahead=False, prefix_cache=False))

    def clone(self, seed):
        clip = torch.randn(4 * self.family.info.reference_sample_rate, generator=torch.Generator().manual_seed(seed))
        with torch.inference_mode():
            return replace(self.family.cloner.clone(clip * 0.1), text="a few words")

    def submit(self, driver, text=TEXT, voice=0, **fields):
        return driver.submit(text, self.voices[voice], **self.fields | fields)

    def speak(self, driver, voice=0, **fields):
        return driver.speak(TEXT, self.voices[voice], **self.fields | fields)

    def assert_expected(self, frames):
        np.testing.assert_allclose(frames, self.expected, rtol=0, atol=1e-3)  # codes are integers, so exactly


@pytest.fixture(scope="module", params=["nano", "higgs", "fish", "voxcpm", "qwen3"])
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize(("lookahead", "prefill_chunk"), [(True, 256), (True, 1), (False, 7), (True, 33)])
def test_lookahead_and_chunk_size_change_nothing(case, lookahead, prefill_chunk):
    case.assert_expected(case.speak(Driver(case.family, lookahead=lookahead, prefill_chunk=prefill_chunk)))


def test_a_warm_prefix_changes_nothing_and_voices_are_not_confused(case):
    driver = Driver(case.family)
    other = case.speak(driver, voice=1)
    cold, warm = case.speak(driver), case.speak(driver)
    assert (driver.engine.stats.prefix_misses, driver.engine.stats.prefix_hits) == (2, 1)
    case.assert_expected(cold)
    case.assert_expected(warm)
    assert other.shape != cold.shape or not np.allclose(other, cold, atol=1e-2)


def test_neighbours_that_join_end_and_cancel_change_nothing(case):
    driver = Driver(case.family, slots=3, prefill_chunk=48)
    doomed = case.submit(driver, "this one will be cut off before it ends.", voice=1, max_frames=200)
    driver.step(5)
    watched, brief = case.submit(driver), case.submit(driver, "no.", max_frames=2)
    driver.step(6)
    driver.abort(doomed)
    late = case.submit(driver, voice=1, max_frames=3)
    driver.run()
    case.assert_expected(driver.frames(watched))
    assert driver.endings.keys() == {doomed, watched, brief, late}
    assert driver.endings[doomed].outcome == "cancelled"
    driver.assert_all_free()


def test_a_seed_gives_the_same_frames_in_any_company_and_another_seed_does_not(case):
    driver, fields = Driver(case.family), SAMPLED | {"max_frames": 6, "fixed_length": True}
    alone = case.speak(driver, **fields)
    other, same = case.submit(driver, **fields | {"random_key": 6}), case.submit(driver, **fields)
    driver.run()
    np.testing.assert_allclose(driver.frames(same), alone, rtol=0, atol=1e-3)
    assert not np.allclose(driver.frames(other), alone, atol=1e-2)


def test_what_a_head_attends_to_depends_on_the_request_alone_and_watching_changes_nothing(case):
    head = all_heads(case.family.lm)[-1]
    alone, busy = Driver(case.family, head=head, lookahead=False), Driver(case.family, head=head, prefill_chunk=20)
    case.submit(busy, "no.", voice=1, max_frames=2, word_times=True)
    for driver in (alone, busy):
        case.assert_expected(case.speak(driver, word_times=True))
    assert alone.attended[0] == busy.attended[1]
    assert len(alone.attended[0]) >= len(case.expected)


def test_admitting_a_request_makes_no_torch_call(case):
    """Each would wait for the GIL, between two steps of the device."""

    class Refuse(TorchFunctionMode):
        def __torch_function__(self, function, *args, **kwargs):
            raise AssertionError(function)

    driver = Driver(case.family, head=all_heads(case.family.lm)[0])
    case.submit(driver, word_times=True)
    scheduler, runner = driver.engine.scheduler, driver.engine.runner
    with Refuse():
        runner.admit(scheduler.admit(scheduler.next_waiting()))


@pytest.mark.parametrize("voice", [None, 0])
@pytest.mark.parametrize("description", ["", "a calm voice"])
def test_a_prompt_says_where_its_text_lies(case, voice, description):
    """A changed word changes the prompt first at the token that is said to reach that word."""
    reference = None if voice is None else case.voices[voice]
    prompt, other = (case.family.lm.prompt(x, reference, description) for x in (TEXT, TEXT.replace("is", "at")))
    token = next(at for at, (a, b) in enumerate(zip(ids_of(prompt), ids_of(other))) if a != b) - prompt.text_start
    assert prompt.text_ends[token - 1] <= TEXT.index("is") <= prompt.text_ends[token]
    assert 0 < prompt.text_ends[0] <= len("the ")
    assert prompt.text_ends[-1] == len(TEXT)


def test_the_search_for_a_head_runs_to_its_end(case, monkeypatch):
    monkeypatch.setattr(heads, "LONGEST_S", 4 / case.family.frames_per_second)
    monkeypatch.setattr(heads, "HOPELESS_SCORE", 0)
    monkeypatch.setattr(heads, "GOOD_SCORE", 0)
    with torch.inference_mode():
        assert heads.search(case.family, torch.device("cpu")) in all_heads(case.family.lm)


@pytest.mark.parametrize("moment", ["waiting", "prefilling", "decoding"])
def test_a_cancel_frees_the_engine_within_two_steps(case, moment):
    driver = Driver(case.family, slots=1, prefill_chunk=16)
    cancelled = case.submit(driver, max_frames=100)
    if moment == "prefilling":
        driver.step()
    while moment == "decoding" and not driver.rows[cancelled]:
        driver.step()
    heard = len(driver.rows[cancelled])
    driver.abort(cancelled)
    driver.step(2)
    assert driver.endings[cancelled].outcome == "cancelled"
    assert len(driver.rows[cancelled]) == heard
    driver.assert_all_free()
    case.assert_expected(case.speak(driver))


@pytest.mark.parametrize("method", ["embed", "forward", "step"])
def test_an_exception_fails_only_its_own_batch(case, method, monkeypatch):
    driver = Driver(case.family, slots=1)
    failed, waiting = case.submit(driver), case.submit(driver)

    def fail_once(*args):
        monkeypatch.undo()
        raise torch.OutOfMemoryError

    monkeypatch.setattr(case.family.lm, method, fail_once)
    driver.run()
    assert driver.endings[failed].outcome == "failed"
    case.assert_expected(driver.frames(waiting))
    driver.assert_all_free()
