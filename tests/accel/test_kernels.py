"""Each kernel against its PyTorch twin. Triton's are compiled on a GPU, and interpreted without one."""

import pytest
import torch

from streamtts.accel.device import pick_ops
from streamtts.accel.plain import Clock, Matrix, Norm, Ops, Paging, Span, quantize
from streamtts.layers.transformer import rope_table

pytest.importorskip("triton")
from streamtts.accel.fused import FusedOps

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32
plain, fused = Ops(), FusedOps()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["triton"] if DEVICE == "cuda" else ["triton", "numba"])
def tuned(request):
    return fused if request.param == "triton" else pick_ops(torch.device("cpu"), kernels=True)


def randn(*shape, dtype=DTYPE):
    return torch.randn(*shape, device=DEVICE).to(dtype)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def assert_near(got, want, limit=1e-2 if DEVICE == "cuda" else 1e-5):
    assert got.shape == want.shape
    assert (got.float() - want.float()).norm() / want.float().norm() < limit


@pytest.mark.parametrize("tokens", [1, 2, 3, 16, 17])
@pytest.mark.parametrize("form", ["bias", "norm", "gated", "residual"])
def test_projection(tuned, tokens, form):
    x, weight = randn(tokens, 1312), (randn(22, 1312) / 36).bfloat16().to(DTYPE)
    matrix = tuned.pack(weight, randn(22) if form == "bias" else None)
    norm = Norm(randn(1312), 1e-6) if form in ("norm", "gated") else None
    onto = randn(tokens, 22)
    got, want = (
        ops.project(x, matrix, norm, form == "gated", onto.clone() if form == "residual" else None)
        for ops in (tuned, plain)
    )
    assert_near(got, want)


def test_a_weight_that_needs_float32_is_not_rounded(tuned):
    x, weight = randn(1, 64), randn(8, 64)
    assert_near(tuned.project(x, tuned.pack(weight, None)), plain.project(x, Matrix(weight)))


@pytest.mark.parametrize("tokens", [1, 5, 17] if DEVICE == "cuda" else [1, 5])
def test_fp8_projection_stays_near_the_unquantised_one(tokens):
    x, weight = randn(tokens, 1280), randn(32, 1280) / 36
    values, scale = quantize(weight)
    got = fused.project(x, Matrix(values, scale=scale))
    assert_near(got, plain.project(x, Matrix(values, scale=scale)), 1e-2 if tokens <= 16 else 4e-2)
    assert_near(got, plain.project(x, Matrix(weight)), 6e-2)


@pytest.mark.parametrize("qk_norm", [True, False])
@pytest.mark.parametrize("positions", [[140], [17, 0, 150], [0, 63, 64, 130, *range(5, 19)]])
def test_kv_write_and_paged_attention(tuned, positions, qk_norm):
    """Some tokens decode, the rest are one prefill chunk. Rows that no token may read hold NaN."""
    slots = [min(i, 4) for i in range(len(positions))]
    table = torch.randperm(5 * 160, device=DEVICE).int().view(5, 160)
    pool = torch.full((5 * 160, 2, 2, 32), torch.nan, dtype=DTYPE, device=DEVICE)
    for slot, position in zip(range(5), positions):
        pool[table[slot, :position]] = randn(position, 2, 2, 32)
    qkv, norm = randn(len(positions), 10, 32), Norm(randn(8, 32), 1e-6) if qk_norm else None
    rope, results = rope_table(160, 32, 1e4).to(DEVICE), []
    spans = tuple(Span(slot, positions[slot], slots.count(slot)) for slot in sorted(set(slots)))
    for ops in (tuned, plain):
        paging, written = Paging(table, ints(*slots), ints(*positions), 160, spans), pool.clone()
        q = ops.store(qkv, norm, rope, written, paging)
        results.append((q, written[paging.rows], ops.attend(q, written, paging)))
    for got, want in zip(*results):
        assert_near(got, want)


@pytest.mark.parametrize("qk_norm", [True, False])
def test_full_short_attention(qk_norm):
    qkv, rope = randn(3, 11, 10, 32), rope_table(11, 32, 1e4).to(DEVICE)
    norm = Norm(randn(8, 32), 1e-6) if qk_norm else None
    assert_near(*(ops.attend_short(qkv, norm, 2, rope, None, 0) for ops in (fused, plain)))


@pytest.mark.parametrize("qk_norm", [True, False])
def test_causal_short_attention_over_several_passes(qk_norm):
    rope, norm = rope_table(16, 32, 1e4).to(DEVICE), Norm(randn(8, 32), 1e-6) if qk_norm else None
    pasts = torch.full((2, 3, 16, 2, 2, 32), torch.nan, dtype=DTYPE, device=DEVICE)
    for start, length in [(0, 2), (2, 1), (3, 12), (15, 1)]:
        qkv = randn(3, length, 10, 32)
        assert_near(*(ops.attend_short(qkv, norm, 2, rope, past, start) for ops, past in zip((fused, plain), pasts)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("filter_first", [False, True])
def test_sampler(tuned, filter_first, dtype):
    settings = [(0, 30, 0.8), (0.8, 30, 0.8), (1, 0, 1), (0.5, 1, 1), (1.5, 0, 0.5), (1, 5000, 1e-6), (2, 7, 0.99)]
    temperature, top_k, top_p = torch.tensor(settings, device=DEVICE).T
    logits, uniform = (randn(7, 8, 258) * 2).to(dtype), torch.rand(8, 7, device=DEVICE).T
    got, want = (ops.sample(logits, uniform, temperature, top_k, top_p, filter_first) for ops in (tuned, plain))
    assert got.tolist() == want.tolist()


@pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_logits_that_are_not_numbers_still_give_a_token_of_the_vocabulary(tuned, value):
    """It becomes an index into a table."""
    temperature, top_k, top_p = torch.tensor([(0, 0, 1), (1, 30, 0.8), (1, 0, 1)], device=DEVICE).T
    logits, uniform = randn(3, 2, 258), torch.rand(3, 2, device=DEVICE)
    logits[:, 0], logits[:, 1, 5] = value, value
    drawn = tuned.sample(logits, uniform, temperature, top_k, top_p, False)
    assert 0 <= drawn.min() <= drawn.max() < 258


@pytest.mark.parametrize("activation", ["snake", 0.1, None])
@pytest.mark.parametrize(("into", "out", "taps"), [(48, 40, 7), (64, 1, 1), (24, 24, 3)])
def test_streaming_convolution(tuned, activation, into, out, taps):
    """Three rows: one starts its stream, one is midway with a short count, one runs past its end."""
    dtype = torch.float16 if DEVICE == "cuda" else torch.float32
    activation = randn(2, into, dtype=torch.float32).abs() + 0.5 if activation == "snake" else activation
    clock, history = Clock(ints(3, 0, 2), ints(0, 9, 5), ints(4, 1, 3), ints(4, 10, 6), 4), 3 * (taps - 1)
    x, skip, tails = (randn(*shape, dtype=dtype) for shape in [(3, 80, into), (3, 90, out), (4, history, into)])
    weight, bias = randn(out, taps, 1 if into == out else into, dtype=dtype) / 8, randn(out, dtype=dtype)
    results = []
    for ops in (tuned, plain):
        kept = tails.clone() if history else None
        y = ops.convolve(ops.window(x, activation, kept, clock, 5), weight, bias, 3, skip[:, :80], clock)
        results.append(torch.cat([t.flatten() for t in (y[0], y[1, :20], y[2, :60], kept) if t is not None]))
    assert_near(*results, 2e-3 if DEVICE == "cuda" else 1e-5)
