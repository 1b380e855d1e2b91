import numpy as np
import pytest
import torch
from torch.testing import assert_close

from streamtts.config.pipeline import PipelineConfig
from streamtts.models import registry
from streamtts.models.family import Rows
from streamtts.models.qwen3.lm import END
from tests.device.engine.harness import Driver
from tests.models.qwen3 import cases, drive, tiny


@pytest.mark.parametrize("name", cases.TURNS)
def test_greedy_frames_logits_and_stops_equal_the_makers(qwen, recorded, name):
    frames, outcome, steps = drive.greedy(qwen(cases.TURNS[name].model), cases.TURNS[name])
    assert frames.tolist() == recorded[f"{name}.frames"].tolist()
    assert outcome == ("length" if len(frames) == cases.MAX_FRAMES else "stop")
    logits = torch.stack([torch.cat([x[0, :, :END] for x, _ in step.draws]) for _, step in steps[: len(frames)]])
    wanted = recorded[f"{name}.logits"].copy()
    for step, first in enumerate(wanted[:, 0]):  # theirs were taken before the penalty
        repeated = np.isin(np.arange(0, END, cases.LOGIT_STRIDE), frames[:step, 0])
        first[repeated] *= np.where(first > 0, 1 / 1.05, 1.05)[repeated]
    assert_close(logits[..., :: cases.LOGIT_STRIDE].numpy(), wanted, atol=5e-5, rtol=0)


def test_with_an_adapter_and_its_speaker_greedy_frames_equal_those_of_the_makers_under_peft(recorded, tmp_path):
    model = tiny.write_checkpoint(tmp_path / "model", cases.TUNED.model)
    config = PipelineConfig(model=str(model), adapter=str(tiny.write_adapter(tmp_path / "adapter", model)))
    frames, _, _ = drive.greedy(registry.build(registry.find_tuned(config)), cases.TUNED)
    assert len(frames) > 3 and frames.tolist() == recorded["tuned.frames"].tolist()


def test_both_samplers_draw_from_the_makers_distributions(qwen, recorded):
    """A number just inside either end of a code's share of the makers' distribution must draw that code."""
    turn = cases.TURNS[cases.SAMPLED]
    family = qwen(turn.model)
    steps = drive.greedy(family, turn)[2]
    for index, book in [(0, 0), (6, 0), (0, 1), (3, 2), (7, 15)]:
        (hidden, rows), greedy = steps[index]
        shares = np.array(
            [recorded["sampling.first"][index], *np.pad(recorded["sampling.rest"][index], [(0, 0), (0, 1)])]
        )
        ends, codes = shares.cumsum(1), shares[book].nonzero()[0]
        probes = np.concatenate([(ends - shares)[book, codes] + 5e-5, ends[book, codes] - 5e-5])
        # The other draws stay as they were recorded: the middle of the likeliest code's share.
        uniform = torch.from_numpy((ends - shares / 2)[range(16), greedy.frame[0]]).repeat(len(probes), 1)
        uniform[:, book] = torch.from_numpy(probes)
        settings = [
            torch.full(probes.shape, float(x))
            for x in (family.lm.sampling.temperature, family.lm.sampling.top_k, family.lm.sampling.top_p)
        ]
        many = Rows(rows.steps.expand(len(probes)), rows.state.expand(len(probes), -1), uniform, *settings)
        assert family.lm.step(hidden.expand(len(probes), -1), many).draws[book][1][:, 0].tolist() == [*codes, *codes]


def test_the_end_cannot_be_among_the_first_two_draws_and_never_reaches_the_codec(qwen):
    family = qwen("0.6B-Base")
    hidden, zeros = 20 * family.lm.head.weight[END].expand(4, -1), torch.zeros(4)
    state = torch.zeros(4, family.lm.state_width, dtype=torch.int64)
    step = family.lm.step(hidden, Rows(torch.arange(4), state, torch.full((4, 16), 0.5), zeros, zeros, zeros + 1))
    assert step.done.tolist() == (~step.valid).tolist() == [False, False, True, True]
    assert step.frame.max() < 2048


def test_logprobs_use_each_samplers_own_temperature(qwen, recorded):
    turn = cases.TURNS[cases.SAMPLED]
    family = qwen(turn.model)
    driver, draws, step = Driver(family, slots=1), [], family.lm.step
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(family.lm, "step", lambda *arguments: draws.append(step(*arguments)) or draws[-1])
        driver.speak(turn.text, max_frames=1, temperature=1.3, logprobs=True)
    temperatures = [1.3, *[tiny.GENERATION["subtalker_temperature"]] * 15]
    wanted = [(x[0, 0] / t).log_softmax(0)[code].item() for (x, code), t in zip(draws[0].draws, temperatures)]
    assert driver.drawn[0][0].codes == driver.frames(0)[0].tolist()
    assert driver.drawn[0][0].logprobs == pytest.approx(wanted, abs=1e-5)
