"""Each kernel against its PyTorch twin. Triton's are compiled on a GPU, and interpreted without one."""

import pytest
import torch

from streamtts.models.layers.transformer import rope_table
from streamtts.ops.device import pick_ops
from streamtts.ops.reference import (
    PAGE,
    Clock,
    Matrix,
    Norm,
    Ops,
    Paging,
    Pointwise,
    Scaled,
    Span,
    quantize_matrix,
)

pytest.importorskip("triton")
from streamtts.ops.triton import conv as fused_conv
from streamtts.ops.triton import operations
from streamtts.ops.triton import paged as fused_paged
from streamtts.ops.triton.operations import FusedOps

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32
plain, fused = Ops(), FusedOps()
needs_fp8 = pytest.mark.skipif(DEVICE == "cuda" and torch.cuda.get_device_capability() < (8, 9), reason="needs FP8")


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


def scattered_pages(slots, context):
    pages = torch.randperm(slots * context // PAGE, device=DEVICE)
    return (pages[:, None] * PAGE + torch.arange(PAGE, device=DEVICE)).int().view(slots, context)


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


@pytest.fixture
def hopper(monkeypatch):
    """The interpreter copies tiles as Hopper does."""
    if DEVICE == "cpu":
        for module in (operations, fused_conv):
            monkeypatch.setattr(module, "copies_tiles", lambda x: True)
    elif torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")


@pytest.mark.parametrize("sms", [2, 132], ids=["wide tiles in turn", "narrow tiles"])
def test_swiglu_within_the_product_of_many_tokens(hopper, monkeypatch, sms):
    monkeypatch.setattr(operations, "HOPPER_SMS", sms)
    monkeypatch.setattr(FusedOps, "gate", None)
    x, gain, weight = (randn(*shape, dtype=torch.float16) for shape in [(300, 160), (160,), (2 * 232, 160)])
    assert_near(*(ops.project(x, Matrix(weight / 12), Norm(gain, 1e-6), gated=True) for ops in (fused, plain)), 3e-3)


def test_a_weight_that_needs_float32_is_not_rounded(tuned):
    x, weight = randn(1, 64), randn(8, 64)
    assert_near(tuned.project(x, tuned.pack(weight, None)), plain.project(x, Matrix(weight)))


@needs_fp8
@pytest.mark.parametrize("tokens", [1, 5])
def test_fp8_projection_stays_near_the_unquantised_one(tokens):
    x, weight = randn(tokens, 1280), randn(32, 1280) / 36
    got = fused.project(x, quantize_matrix(weight))
    assert_near(got, plain.project(x, quantize_matrix(weight)), 1e-2)
    assert_near(got, plain.project(x, Matrix(weight)), 6e-2)


def token_scales(tokens):
    """So far apart that a token with another's scale is plainly wrong."""
    return torch.logspace(-1, 1, tokens, device=DEVICE)[:, None]


def assert_near_fp8(got, want):
    """The two round to three bits from values that differ a little, and the interpreter rounds less well."""
    assert_near(got.scales / want.scales, torch.ones_like(want.scales), 2e-2)
    assert got.values.dtype == torch.float8_e4m3fn
    assert_near(got.values, want.values, 4e-2 if DEVICE == "cuda" else 0.12)


@needs_fp8
def test_what_lies_between_fp8_products():
    x, norm = (randn(3, 1312) * token_scales(3)).to(DTYPE), Norm(randn(1312), 1e-6)
    product = Scaled(randn(3, 1312), token_scales(3))
    assert_near_fp8(fused.quantize(x), plain.quantize(x))
    assert_near_fp8(fused.gate_fp8(product), plain.gate_fp8(product))
    for branch in (None, product):
        residuals = x.clone(), x.clone()
        assert_near_fp8(*(ops.normalize_fp8(x, branch, norm) for ops, x in zip((fused, plain), residuals)))
        assert_near(*residuals)


@needs_fp8
def test_a_product_of_quantised_tokens():
    x, matrix = plain.quantize(randn(17, 1280) * token_scales(17)), quantize_matrix(randn(32, 1280) / 36)
    got, want = (ops.multiply_fp8(x, matrix, DTYPE) for ops in (fused, plain))
    assert_near(got.values * got.scales, want.values * want.scales, 1e-2)


@pytest.mark.parametrize("qk_norm", [True, False])
@pytest.mark.parametrize("positions", [[140], [17, 0, 150], [0, 63, 64, 130, *range(5, 19)]])
def test_kv_write_and_paged_attention(tuned, positions, qk_norm):
    """Some tokens decode, the rest are one prefill chunk. Rows that no token may read hold NaN."""
    slots = [min(i, 4) for i in range(len(positions))]
    table = scattered_pages(5, 160)
    pool = torch.full((5 * 160, 2, 2, 32), torch.nan, dtype=DTYPE, device=DEVICE)
    for slot, position in zip(range(5), positions):
        pool[table[slot, :position]] = randn(position, 2, 2, 32)
    qkv, norm = randn(len(positions), 10, 32), Norm(randn(8, 32), 1e-6) if qk_norm else None
    rope, scales, results = rope_table(160, 32, 1e4).to(DEVICE), token_scales(3) if len(slots) == 3 else None, []
    spans = tuple(Span(slot, positions[slot], slots.count(slot)) for slot in sorted(set(slots)))
    for ops in (tuned, plain):
        paging, written = Paging(table, ints(*slots), ints(*positions), 160, spans), pool.clone()
        q = ops.store(qkv, norm, rope, written, paging, scales)
        results.append((q, written[paging.rows], ops.attend(q, written, paging)))
    for got, want in zip(*results):
        assert_near(got, want)


def mixed_batch(voices, chunks, heads, kv_heads, dim):
    """Slots that decode in the given voices (0 is none), then prefill chunks of these lengths, the last in voice 1.

    Gives q, a pool in which rows that no token may read hold NaN, and the paging.
    """
    voice_lengths, context = [0, 80, 16, 48], 400
    voices = [*voices, *[0] * (len(chunks) - 1), 1]
    lengths = [1] * (len(voices) - len(chunks)) + chunks
    table = scattered_pages(len(voices) + 4, context)
    pool = torch.full((table.numel(), 2, kv_heads, dim), torch.nan, dtype=DTYPE, device=DEVICE)
    shared, spans = [voice_lengths[voice] for voice in voices], []
    for slot, (voice, length) in enumerate(zip(voices, lengths)):
        table[slot, : shared[slot]] = table[-1 - voice, : shared[slot]]
        spans.append(Span(slot, shared[slot] + (300 if slot == 3 else slot * 7 % 40), length))
        pool[table[slot, : spans[-1].start + length]] = randn(spans[-1].start + length, 2, kv_heads, dim)
    shared[0] = 0  # the slot that computed its voice did not find it cached
    slots, positions = zip(*[(span.slot, span.start + i) for span in spans for i in range(span.length)])
    paging = Paging(table, ints(*slots), ints(*positions), context, tuple(spans), ints(*shared))
    return randn(len(slots), heads, dim), pool, paging


@pytest.mark.parametrize(
    ("heads", "kv_heads", "dim"),
    [(6, 2, 64), (32, 8, 128), (16, 2, 128)] if DEVICE == "cuda" else [(6, 2, 32)],
)
def test_attention_in_tiles_with_voices_and_prefill_chunks_mixed(heads, kv_heads, dim):
    q, pool, paging = mixed_batch([1, 2, 1, 0, 1] * 6 + [3], [2, 23, 13], heads, kv_heads, dim)
    for got, want in zip(fused.attend(q, pool, paging), plain.attend(q, pool, paging)):
        assert_near(got, want)
    assert paging.tiles is not None


def test_attention_of_so_many_tokens_that_tiles_are_not_cut_up(monkeypatch):
    monkeypatch.setattr(fused_paged, "FEW", 0)
    monkeypatch.setattr(fused_paged, "MANY", 0)
    q, pool, paging = mixed_batch([1, 2, 1, 0, 1], [3], 6, 2, 32)
    assert_near(fused.attend(q, pool, paging), plain.attend(q, pool, paging))


def test_tiles_read_each_voice_once_for_sixteen_tokens():
    _, _, paging = mixed_batch([1, 2, 1, 0, 1] * 6 + [3], [17], 2, 1, 16)
    tiles = fused_paged.plan_tiles(paging, 16)
    found = sorted([token for token in tile if token >= 0] for tile in tiles.members[: int(tiles.used)].tolist())
    first_voice = [token for token in range(1, 30) if token % 5 in (0, 2, 4)]
    assert found == sorted([first_voice[:16], first_voice[16:], [*range(1, 30, 5)], [30], [*range(31, 47)], [47]])


@pytest.mark.parametrize("qk_norm", [True, False])
@pytest.mark.parametrize("many", [0, 256], ids=["heads in turn", "a head each"])
def test_full_short_attention(monkeypatch, many, qk_norm):
    monkeypatch.setattr(operations, "MANY_ROWS", many)
    qkv, rope = randn(3, 11, 10, 32), rope_table(11, 32, 1e4).to(DEVICE)
    norm = Norm(randn(8, 32), 1e-6) if qk_norm else None
    for scales in (None, token_scales(33) / 10):
        assert_near(*(ops.attend_short(qkv, norm, 2, rope, None, 0, scales) for ops in (fused, plain)))


@pytest.mark.parametrize("qk_norm", [True, False])
@pytest.mark.parametrize("many", [0, 256], ids=["heads in turn", "a head each"])
def test_causal_short_attention_over_several_passes(monkeypatch, many, qk_norm):
    monkeypatch.setattr(operations, "MANY_ROWS", many)
    rope, norm = rope_table(16, 32, 1e4).to(DEVICE), Norm(randn(8, 32), 1e-6) if qk_norm else None
    pasts = torch.full((2, 3, 16, 2, 2, 32), torch.nan, dtype=DTYPE, device=DEVICE)
    for start, length in [(0, 1), (1, 2), (3, 1), (4, 11), (15, 1)]:
        qkv, scales = randn(3, length, 10, 32), token_scales(3 * length) / 10 if start == 3 else None
        assert_near(
            *(ops.attend_short(qkv, norm, 2, rope, past, start, scales) for ops, past in zip((fused, plain), pasts))
        )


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


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize(("length", "width"), [(128, 96), (40, 96), (40, 192)])
def test_a_residual_unit_in_large_tiles(request, monkeypatch, length, width, is_copied):
    """A tile is a row or spans several, and has all the channels or some. Columns past a row's count hold NaN."""
    if is_copied:
        request.getfixturevalue("hopper")
    monkeypatch.setattr(fused_conv, "pick_tile", lambda *_: fused_conv.Tile(128, 128, 32, 4, 3, is_copied))
    counts, history = [4, 1, 0, 3], 12
    x, skip = (randn(4, size, width, dtype=torch.float16) for size in (history + length, length))
    for row, count in enumerate(counts):
        x[row, history + count * length // 4 :] = torch.nan
    weight, mix = (randn(width, taps, width, dtype=torch.float16) / 16 for taps in (5, 1))
    bias, mix_bias = randn(2, width, dtype=torch.float16)
    then, clock = (
        Pointwise(randn(2, width, dtype=torch.float32).abs() + 0.5, mix, mix_bias),
        Clock(*[ints(*counts)] * 4, 4),
    )
    got, want = (ops.convolve(x, weight, bias, 3, skip, clock, then=then) for ops in (fused, plain))
    is_fed = torch.arange(length, device=DEVICE) < ints(*counts)[:, None] * length // 4
    assert_near(got[is_fed], want[is_fed], 3e-3)
