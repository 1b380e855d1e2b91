"""Dense attention within very short sequences, such as a patch's latents or a frame's codebooks."""

import triton
import triton.language as tl

from streamtts.ops.triton.kernels.overlap import take_turn


@triton.jit
def _rotated_halves(
    source: tl.tensor,
    scales: tl.tensor,
    tokens: tl.tensor,
    gain: tl.tensor,
    heads: tl.tensor,
    angles: tl.tensor,
    mask: tl.tensor,
    eps: tl.tensor,
    DIM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """QK-norm and RoPE of the head that each of `source` points at. `angles` points at each one's cosines."""
    dims = tl.arange(0, DIM // 2)[None, :]
    a = tl.load(source + dims, mask, 0.0).to(tl.float32)
    b = tl.load(source + DIM // 2 + dims, mask, 0.0).to(tl.float32)
    if scales is not None:
        scale = tl.load(scales + tokens, mask, 0.0)
        a, b = a * scale, b * scale
    if gain is not None:
        inverse = tl.rsqrt(tl.sum(a * a + b * b, 1, keep_dims=True) / DIM + eps)
        a *= inverse * tl.load(gain + heads * DIM + dims).to(tl.float32)
        b *= inverse * tl.load(gain + heads * DIM + DIM // 2 + dims).to(tl.float32)
    cos, sin = tl.load(angles + dims, mask, 0.0), tl.load(angles + DIM // 2 + dims, mask, 0.0)
    return (a * cos - b * sin).to(source.dtype.element_ty), (b * cos + a * sin).to(source.dtype.element_ty)


@triton.jit(do_not_specialize=["start", "length"])
def attend_short(
    qkv: tl.tensor,
    scales: tl.tensor,
    gain: tl.tensor,
    rope: tl.tensor,
    past: tl.tensor,
    out: tl.tensor,
    eps: tl.tensor,
    start: tl.tensor,
    length: tl.tensor,
    past_stride: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    POSITIONS: tl.constexpr,
    QUERIES: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program for each row, KV head and tile of its queries. Of the positions, `length` from `start` are new."""
    row, kv_head, queries = tl.program_id(0), tl.program_id(1), tl.program_id(2) * QUERIES + tl.arange(0, QUERIES)
    offsets = queries[:, None] // (HEADS // KV_HEADS)
    heads, real = kv_head * (HEADS // KV_HEADS) + queries[:, None] % (HEADS // KV_HEADS), offsets < length
    positions, dims, half = (
        tl.arange(0, POSITIONS)[:, None],
        tl.arange(0, DIM)[None, :],
        tl.arange(0, DIM // 2)[None, :],
    )
    new, old = (positions >= start) & (positions < start + length), positions < start
    q_tokens, k_tokens = row * length + offsets, row * length + positions - start
    q_source = qkv + (q_tokens * (HEADS + 2 * KV_HEADS) + heads) * DIM
    k_source = qkv + (k_tokens * (HEADS + 2 * KV_HEADS) + HEADS + kv_head) * DIM
    take_turn(OVERLAP, EARLY=True)
    q_a, q_b = _rotated_halves(q_source, scales, q_tokens, gain, heads, rope + (start + offsets) * DIM, real, eps, DIM)
    k_a, k_b = _rotated_halves(k_source, scales, k_tokens, gain, HEADS + kv_head, rope + positions * DIM, new, eps, DIM)
    values = tl.load(k_source + KV_HEADS * DIM + dims, new, 0.0)
    if scales is not None:
        values = (values * tl.load(scales + k_tokens, new, 0.0)).to(values.dtype)
    visible = tl.arange(0, POSITIONS)[None, :] < start + length
    if past is not None:
        cached = past + row * past_stride + (positions * 2 * KV_HEADS + kv_head) * DIM
        k_a = tl.where(new, k_a, tl.load(cached + half, old, 0.0))
        k_b = tl.where(new, k_b, tl.load(cached + DIM // 2 + half, old, 0.0))
        values = tl.where(new, values, tl.load(cached + KV_HEADS * DIM + dims, old, 0.0))
        if tl.program_id(2) == 0:
            tl.store(cached + half, k_a, new)
            tl.store(cached + DIM // 2 + half, k_b, new)
            tl.store(cached + KV_HEADS * DIM + dims, values, new)
        visible = tl.arange(0, POSITIONS)[None, :] <= start + offsets
    scores = tl.dot(q_b, tl.trans(k_b), tl.dot(q_a, tl.trans(k_a), input_precision="ieee"), input_precision="ieee")
    scores = tl.where(visible, scores * DIM**-0.5, -1e30)
    weights = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
    weights /= tl.sum(weights, 1, keep_dims=True)
    mixed = tl.dot(weights.to(values.dtype), values, input_precision="ieee")
    tl.store(out + (q_tokens * HEADS + heads) * DIM + dims, mixed, real)
