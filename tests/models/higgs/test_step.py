import copy

import numpy as np
import pytest
import torch

from streamtts.link.speech import VoicePrompt
from streamtts.models.prompt import AUDIO
from streamtts.ops.reference import Matrix
from tests.models.higgs import cases, drive, tiny
from tests.models.prompts import frames_of, ids_of


def rows_of(steps):
    return torch.cat([step.draws[0][1] for step in steps])


def follow(family, scripts):
    """Makes a batch draw the given rows. Returns each request's rows and frames up to its end."""
    family = copy.copy(family)
    family.lm = copy.copy(family.lm)
    rows, results, ended = drive.first_rows(family, len(scripts)), [([], []) for _ in scripts], set()
    for wanted in np.stack(scripts, 1):
        family.lm.head = Matrix(torch.eye(1026)[wanted].flatten(1).T)
        step = family.lm.step(torch.eye(len(scripts)), rows)
        assert step.frame.min() >= 0 and step.frame.max() < 1024, "the codec is given frames of ended rows too"
        for index in set(range(len(scripts))) - ended:
            results[index][0].append(step.draws[0][1][index].tolist())
            if step.valid[index]:
                results[index][1].append(step.frame[index].tolist())
            if step.done[index]:
                ended.add(index)
        rows = rows._replace(steps=rows.steps + 1, state=step.state)
    return results


def test_logits_equal_those_of_transformers_qwen3(higgs):
    tensors = tiny.tensors()
    body, table = drive.qwen3(tensors), tensors[tiny.AUDIO_TABLE].float().view(8, 1026, -1)
    prompt = higgs.lm.prompt("Say it again.", VoicePrompt("It is said.", cases.codes(30)), "")
    steps = drive.generate(higgs, prompt, 20, temperature=1)

    ids = torch.tensor(ids_of(prompt) + [AUDIO] * (len(steps) - 1))
    rows = torch.cat([torch.from_numpy(frames_of(prompt)), rows_of(steps[:-1])])
    inputs = body.embed_tokens(ids.clamp_min(0))
    inputs[ids == AUDIO] = sum(table[book, rows[:, book]] for book in range(8))
    hidden = body(inputs_embeds=inputs[None]).last_hidden_state[0, len(ids_of(prompt)) - 1 :]
    logits = torch.cat([step.draws[0][0] for step in steps])
    torch.testing.assert_close(logits, torch.einsum("sw,bcw->sbc", hidden, table), atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("index", range(len(cases.PROMPTS)))
def test_greedy_rows_equal_those_of_sglang_omnis_parts_around_qwen3(higgs, recorded, index):
    text, transcript, count = cases.PROMPTS[index]
    prompt = higgs.lm.prompt(text, VoicePrompt(transcript, cases.codes(count)) if count else None, "")
    assert rows_of(drive.generate(higgs, prompt, 40)).tolist() == recorded[f"greedy_{index}"].tolist()


def test_delay_and_stop_follow_sglang_omni_and_no_stop_or_padding_code_reaches_a_frame(higgs, recorded):
    for end, (rows, frames) in zip(cases.ENDS, follow(higgs, [cases.script(end) for end in cases.ENDS])):
        expected = recorded[f"frames_{end}"]
        assert {cases.BOC, cases.EOC} <= set(expected.flat)
        assert rows == recorded[f"rows_{end}"].tolist()
        assert frames == np.where(expected < 1024, expected, 0).tolist()


def test_an_end_during_the_delay_counts(higgs):
    results = follow(higgs, [cases.script(end) for end in range(8)])
    assert [(len(rows), len(frames)) for rows, frames in results] == [(end + 7, end) for end in range(8)]


def test_default_sampling_draws_from_sglang_omnis_distribution(higgs, recorded):
    count = 500
    rows = drive.first_rows(
        higgs, count, higgs.lm.sampling.temperature, higgs.lm.sampling.top_k, higgs.lm.sampling.top_p
    )
    evenly = ((torch.arange(count) + 0.5) / count)[:, None].expand(-1, 8)
    drawn = rows_of(
        [higgs.lm.step(cases.hidden().expand(count, -1), rows._replace(steps=rows.steps + 8, uniform=evenly))]
    )
    shares = np.stack([np.bincount(book, minlength=1026) for book in drawn.T]) / count
    np.testing.assert_allclose(shares, recorded["chances"], atol=1 / count)


def test_a_segment_is_capped_at_the_makers_2048_steps(higgs):
    assert higgs.max_frames("好" * higgs.info.max_segment_chars) + higgs.lm.delay_steps == 2048
    assert higgs.max_frames("Hello.") < 200
