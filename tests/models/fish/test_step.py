import numpy as np
import pytest
import torch
from torch.testing import assert_close

from streamtts.link.speech import VoicePrompt
from streamtts.models.family import Rows
from streamtts.ops.reference import Paging, Span
from tests.models.fish import cases, tiny
from tests.models.prompts import embedded, ids_of

HIDDEN = torch.from_numpy(cases.hidden_state())


def rows(fish, count, temperature=0.0, top_k=30, top_p=0.8, state=None):
    """Each column of draws covers (0, 1) evenly, so that few rows give a distribution closely."""
    rates = torch.tensor([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31], dtype=torch.float64).sqrt()
    uniform = (torch.arange(1, count + 1)[:, None] * rates % 1).float()
    assert uniform.shape[1] == fish.lm.draws
    state = torch.zeros(1, fish.lm.state_width, dtype=torch.int64) if state is None else state
    settings = (torch.full((count,), float(value)) for value in (temperature, top_k, top_p))
    return Rows(torch.zeros(count, dtype=torch.int64), state.expand(count, -1), uniform, *settings)


def greedy_steps(fish, prompt):
    stack, table = fish.lm.stacks[0], torch.arange(fish.lm.context)[None]
    pools = [torch.zeros(fish.lm.context, 2, stack.shape.kv_heads, stack.shape.head_dim) for _ in stack.layers]

    def forward(x, start):
        stop = start + len(x)
        paging = Paging(table, torch.zeros(len(x)).long(), table[0, start:stop], stop, (Span(0, start, len(x)),))

        def attention(index, qkv):
            q = fish.lm.ops.store(qkv, stack.layers[index].qk_norm, stack.rope, pools[index], paging)
            return fish.lm.ops.attend(q, pools[index], paging)

        return fish.lm.forward(x, None, [lambda x: stack(x, attention)])[-1:]

    steps = [fish.lm.step(forward(embedded(fish, prompt), 0), rows(fish, 1))]
    while not steps[-1].done and len(steps) < cases.MAX_STEPS:
        hidden = forward(steps[-1].next_input, len(ids_of(prompt)) + len(steps) - 1)
        steps.append(fish.lm.step(hidden, rows(fish, 1, state=steps[-1].state)))
    return steps


def state_after(fish, codes):
    """The state that the family itself reaches by drawing these semantic codes."""
    state = None
    for code in codes:
        step = fish.lm.step(fish.lm.head.weight[code, None], rows(fish, 1, state=state))
        assert step.frame[0, 0] == code
        state = step.state
    return state


def distance(drawn, shares):
    """Total variation."""
    return np.abs(np.bincount(drawn.flatten(), minlength=len(shares)) / len(drawn) - shares).sum() / 2


@pytest.mark.parametrize("name", cases.TURNS)
def test_greedy_steps_equal_the_reference(fish, recorded, name):
    text, transcript = cases.TURNS[name]
    steps = greedy_steps(fish, fish.lm.prompt(text, transcript and VoicePrompt(transcript, cases.codes(6)), ""))
    spoken = [step for step in steps if step.valid]
    assert [step.frame[0].tolist() for step in spoken] == recorded[f"{name}.frames"].tolist()
    assert bool(steps[-1].done) == recorded[f"{name}.stopped"]
    slow = torch.cat([step.draws[0][0][0] for step in steps])
    fast = torch.cat([torch.cat([logits for logits, _ in step.draws[1:]], 1) for step in spoken])
    assert_close(slow[:, :: cases.LOGIT_STRIDE].numpy(), recorded[f"{name}.slow"][: len(steps)], atol=2e-4, rtol=0)
    assert_close(fast[..., :: cases.LOGIT_STRIDE].numpy(), recorded[f"{name}.fast"], atol=2e-4, rtol=0)
    assert all(torch.equal(torch.cat([code for _, code in step.draws], 1), step.frame) for step in spoken)


def test_the_end_token_ends_its_own_row_with_a_legal_frame_and_no_audio(fish):
    end = fish.lm.text_table[fish.lm.tokenizer.special("<|im_end|>")]
    step = fish.lm.step(torch.stack([end, HIDDEN[0]]), rows(fish, 2))
    assert (step.done.tolist(), step.valid.tolist()) == ([True, False], [False, True])
    assert step.draws[0][1][0] == 4096
    assert fish.codec.decode(step.frame[:, None]).values.isfinite().all()


@pytest.mark.parametrize("case", range(len(cases.SAMPLINGS)))
def test_sampling_has_the_reference_distribution(fish, recorded, case):
    assert max(recorded[f"sampling{case}.{head}"].max() for head in ("semantic", "fast")) < 0.9
    state = state_after(fish, recorded[f"sampling{case}.recent"].tolist())
    batch, hidden = rows(fish, 600, *cases.SAMPLINGS[case][:3], state), HIDDEN.expand(600, -1)
    assert distance(fish.lm.step(hidden, batch).draws[0][1], recorded[f"sampling{case}.semantic"]) < 0.03
    code = torch.full((600, 1), cases.SEMANTIC_CODE)
    (_, drawn), *_ = fish.lm.draw_codebooks(hidden, code, batch.uniform[:, 2:], *batch[3:6])
    assert distance(drawn, recorded[f"sampling{case}.fast"]) < 0.03


@pytest.mark.parametrize(("history", "redrawn"), [([], False), ([0, *range(1, 10)], True), ([0, *range(1, 11)], False)])
def test_only_a_code_among_the_last_ten_is_redrawn(fish, history, redrawn):
    """Code 0 is the likeliest here, and must not be mistaken for an empty place."""
    hidden, state = fish.lm.head.weight[0].expand(8, -1) * 0.1, state_after(fish, history)
    assert bool(fish.lm.step(hidden, rows(fish, 8, 0.01, state=state)).frame[:, 0].any()) == redrawn
    assert not fish.lm.step(hidden, rows(fish, 8, 0.0, state=state)).frame[:, 0].any(), "greedy must stay greedy"


def test_each_codebook_has_a_random_draw_of_its_own(fish):
    batch = rows(fish, 11, 5.0, 0, 1.0)
    uniform = torch.full((11, 11), 0.3).fill_diagonal_(0.7)
    frames = fish.lm.step(HIDDEN.expand(11, -1), batch._replace(uniform=uniform)).frame
    unchanged = frames[1]  # column 1 is for a redraw, and nothing has come up yet
    assert [int((frame != unchanged).nonzero()[0]) for frame in (frames[0], *frames[2:])] == list(range(10))


def test_a_row_does_not_depend_on_its_neighbours(fish):
    hidden = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))
    batch = rows(fish, 4)._replace(temperature=torch.tensor([0, 0.5, 1, 2]), top_k=torch.tensor([30.0, 0, 5, 50]))
    together = fish.lm.step(hidden, batch)
    for row in range(4):
        alone = fish.lm.step(hidden[row, None], Rows(*(column[row, None] for column in batch[:6])))
        assert torch.equal(alone.frame[0], together.frame[row])


def test_a_step_runs_in_bfloat16(fish, fish_folder):
    half = tiny.load(fish_folder, dtype=torch.bfloat16)
    step, exact = half.lm.step(HIDDEN.bfloat16(), rows(fish, 1)), fish.lm.step(HIDDEN, rows(fish, 1))
    assert step.next_input.dtype == torch.bfloat16
    assert_close(step.draws[1][0].float(), exact.draws[1][0], atol=0.3, rtol=0)


def test_the_codebook_decoder_compiles_whole_and_agrees_with_eager(fish):
    assert fish.lm.compile_targets == ("draw_codebooks",)
    batch = rows(fish, 2, 0.8)
    inputs = (torch.cat([HIDDEN, -HIDDEN]), torch.tensor([[5], [4000]]), batch.uniform[:, 2:], *batch[3:6])
    # The default backend would add minutes of C++ generation to the same graph.
    compiled = torch.compile(fish.lm.draw_codebooks, fullgraph=True, backend="aot_eager")
    assert_close(compiled(*inputs), fish.lm.draw_codebooks(*inputs), atol=1e-4, rtol=0)
