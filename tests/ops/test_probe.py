"""The probe's three versions, against attention worked out by hand. Triton's is interpreted without a GPU."""

import pytest
import torch

from streamtts.ops.device import pick_ops
from streamtts.ops.reference import Ops, Paging

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HEADS, KV_HEADS, DIM, CONTEXT = 6, 2, 32, 200
TEXTS = [(3, 150), (70, 1), (0, 0), (17, 64)]


@pytest.fixture(params=["plain", "triton"] + ["numba"] * (DEVICE == "cpu"))
def locate(request):
    if request.param == "triton":
        ops = pytest.importorskip("streamtts.ops.triton.operations").FusedOps()
    else:
        ops = Ops() if request.param == "plain" else pick_ops(torch.device("cpu"), kernels=True)
    return ops.locate


@pytest.mark.parametrize(("first_head", "heads"), [(4, 1), (0, HEADS)])
def test_each_head_finds_the_text_token_that_it_attends_to_most(locate, first_head, heads):
    torch.manual_seed(0)
    with torch.device(DEVICE):
        slots, texts = torch.tensor([3, 0, 2, 1, 0], dtype=torch.int32), torch.tensor(TEXTS, dtype=torch.int32)
        positions = torch.tensor([199, 40, 199, 199, 199], dtype=torch.int32)  # the second is within its text
        table = torch.randperm(4 * CONTEXT, dtype=torch.int32).view(4, CONTEXT)
        q, pool = torch.randn(5, HEADS, DIM), torch.full((4 * CONTEXT, 2, KV_HEADS, DIM), torch.nan)
        for slot, (start, length) in enumerate(TEXTS):
            pool[table[slot, start : start + length], 0] = torch.randn(length, KV_HEADS, DIM)
        out = torch.full((5, heads + 1), -1, dtype=torch.int32)
    locate(q, pool, Paging(table, slots, positions, CONTEXT), texts, first_head, out[:4, 1:])
    for token, slot in enumerate(slots[:4].tolist()):
        start, length = TEXTS[slot]
        length = min(length, int(positions[token]) + 1 - start)
        keys = pool[table[slot, start : start + length], 0].repeat_interleave(HEADS // KV_HEADS, 1)
        wanted = (keys * q[token]).sum(2).argmax(0).tolist() if length else [0] * HEADS
        assert out[token].tolist() == [-1, *wanted[first_head : first_head + heads]]
    assert (out[4] == -1).all()


def test_a_query_that_is_not_a_number_still_gives_a_token_of_the_text(locate):
    with torch.device(DEVICE):
        q, pool = torch.full((1, HEADS, DIM), torch.nan), torch.ones(CONTEXT, 2, KV_HEADS, DIM)
        table, out = torch.arange(CONTEXT, dtype=torch.int32)[None], torch.full((1, 1), -1, dtype=torch.int32)
        slots, texts = torch.zeros(1, dtype=torch.int32), torch.tensor([(9, 5)], dtype=torch.int32)
    locate(q, pool, Paging(table, slots, slots + 99, CONTEXT), texts, 0, out)
    assert 0 <= out.item() < 5
