"""Text that enters the engine a token at a time."""

import random

import numpy as np
import pytest
import torch

from streamtts.device.engine.messages import Grown
from streamtts.device.engine.probe import Head, all_heads
from streamtts.device.startup import heads
from streamtts.models.qwen3.lm import END
from tests.device.engine.harness import Driver

FRAGMENTS = [
    *[" "] * 8, "the", " the", " to", "voice",
    "'s", "'", "re", "\n", "\n\n", "\r\n", "\t", ".", ".\n", ",", "…", "12", "7",
    "é", "e\u0301", "你好", "，", "世界", "。", "🎉", "<|im_end|>",
]  # fmt: skip
SAMPLED = {"temperature": 0.9, "top_k": 50, "random_key": 3, "word_times": True}


def live(family, text, is_growing=False):
    return family.lm.live_prompt(text, None, "", None, is_growing=is_growing)


def test_wherever_a_text_stops_its_settled_tokens_are_the_first_of_the_whole(qwen):
    tokenizer, rng, settled = qwen("0.6B-Base").lm.prompter.tokenizer, random.Random(0), 0
    for _ in range(500):
        text = "a" + "".join(rng.choices(FRAGMENTS, k=rng.randint(1, 12)))
        whole = tokenizer.split(text.strip())
        for length in range(len(text) + 1):
            ids, ends = tokenizer.settled(text[:length])
            assert (ids, ends) == (whole.ids[: len(ids)], whole.ends[: len(ids)]), (text, length)
        settled += len(ids) / len(whole.ids)
    assert settled > 250


def test_one_word_and_the_space_after_it_are_enough_to_start(qwen):
    family = qwen("0.6B-Base")
    assert live(family, "user", is_growing=True) is None
    assert np.array_equal(live(family, "user ", is_growing=True).tokens, live(family, "user to the end").tokens)


@pytest.mark.parametrize("seed", range(8))
def test_frames_and_attention_depend_on_the_tokens_and_not_on_when_they_came(qwen, seed):
    family, rng = qwen("1.7B-CustomVoice"), random.Random(seed)
    text = "Go " + "".join(rng.choices(FRAGMENTS, k=8)) + " on."
    whole, max_steps = live(family, text), len(live(family, text).live_ids) + 4
    alone, driver = (Driver(family, head=Head(1, 2), lookahead=bool(seed % 2)) for _ in range(2))
    alone.send(whole, max_steps, **SAMPLED)
    alone.run()
    watched = driver.send(live(family, text[:3], is_growing=True), 100, **SAMPLED)
    for length in sorted(rng.sample(range(3, len(text)), 5)):
        driver.submit("A neighbour.", max_frames=rng.randint(1, 4))
        driver.engine.receive(Grown(watched, live(family, text[:length], is_growing=True), 100))
        driver.step(rng.randint(1, 6))
    driver.engine.receive(Grown(watched, whole, max_steps))
    driver.run()
    assert driver.frames(watched).tolist() == alone.frames(0).tolist()
    assert driver.attended[watched] == alone.attended[0]
    driver.assert_all_free()


@pytest.mark.parametrize("lookahead", [False, True])
def test_an_engine_whose_rows_all_wait_for_text_gives_their_frames_and_sleeps(qwen, lookahead):
    family = qwen("0.6B-Base")
    driver, prompt = Driver(family, lookahead=lookahead), live(family, "user to the ", is_growing=True)
    waiting = driver.send(prompt, 100)
    assert not driver.step(6)
    assert (len(driver.rows[waiting]), driver.engine.stats.running) == (3, 1)
    driver.abort(waiting)
    driver.step()
    driver.assert_all_free()


def test_speech_cannot_end_before_the_step_that_takes_the_end_of_its_text(qwen, monkeypatch):
    family = qwen("0.6B-Base")
    step, eager_to_end = family.lm.step, 20 * family.lm.head.weight[END, None]
    monkeypatch.setattr(family.lm, "step", lambda hidden, rows: step(eager_to_end, rows))
    driver, text = Driver(family), "user to the voice to the voice"
    driver.send(live(family, text), 100)
    driver.run()
    assert (len(driver.rows[0]), driver.endings[0].outcome) == (len(text.split()), "stop")


def test_the_search_for_a_head_runs_in_the_live_layout(qwen, monkeypatch):
    family = qwen("0.6B-CustomVoice")
    for name, value in {"LONGEST_S": 0.4, "HOPELESS_SCORE": 0, "GOOD_SCORE": 0}.items():
        monkeypatch.setattr(heads, name, value)
    monkeypatch.setattr(family.lm, "prompt", None)
    with torch.inference_mode():
        assert heads.search(family, torch.device("cpu"), live=True) in all_heads(family.lm)
