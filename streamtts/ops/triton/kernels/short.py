"""Dense attention within very short sequences, such as a patch's latents or a frame's codebooks."""

import triton
import triton.language as tl

from streamtts.ops.triton.kernels.overlap import take_turn
from streamtts.ops.triton.kernels.rope import rotated, rotated_halves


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
    past_stride: tl.tensor,
    length: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    POSITIONS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program for each row and BLOCK of heads that share a KV head. The `length` positions from `start` are new."""
    first, row = tl.program_id(0) * BLOCK, tl.program_id(1)
    kv_head, positions = first // (HEADS // KV_HEADS), tl.arange(0, POSITIONS)[:, None]
    dims, half = tl.arange(0, DIM)[None, :], tl.arange(0, DIM // 2)[None, :]
    new, old = (positions >= start) & (positions < start + length), positions < start
    tokens = row * length + positions - start
    source, angles = qkv + tokens * (HEADS + 2 * KV_HEADS) * DIM, rope + positions * DIM + half
    cos, sin = tl.load(angles, new, 0.0), tl.load(angles + DIM // 2, new, 0.0)
    take_turn(OVERLAP, EARLY=True)
    scale = 1.0 if scales is None else tl.load(scales + tokens, new, 0.0)
    k_a, k_b = rotated_halves(source, HEADS + kv_head, scale, gain, cos, sin, new, eps, DIM)
    values = tl.load(source + (HEADS + KV_HEADS + kv_head) * DIM + dims, new, 0.0)
    values = (values * scale).to(values.dtype)
    visible = tl.arange(0, POSITIONS)[None, :] < start + length
    if past is not None:
        cached = past + row * past_stride + (positions * 2 * KV_HEADS + kv_head) * DIM
        k_a = tl.where(new, k_a, tl.load(cached + half, old, 0.0))
        k_b = tl.where(new, k_b, tl.load(cached + DIM // 2 + half, old, 0.0))
        values = tl.where(new, values, tl.load(cached + KV_HEADS * DIM + dims, old, 0.0))
        if first % (HEADS // KV_HEADS) == 0:
            tl.store(cached + half, k_a, new)
            tl.store(cached + DIM // 2 + half, k_b, new)
            tl.store(cached + KV_HEADS * DIM + dims, values, new)
        visible = tl.arange(0, POSITIONS)[None, :] <= positions
    for head in range(first, first + BLOCK):
        q_a, q_b = rotated_halves(source, head, scale, gain, cos, sin, new, eps, DIM)
        scores = tl.dot(q_b, tl.trans(k_b), tl.dot(q_a, tl.trans(k_a), input_precision="ieee"), input_precision="ieee")
        scores = tl.where(visible, scores * DIM**-0.5, -1e30)
        weights = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
        weights *= 1 / tl.sum(weights, 1, keep_dims=True)
        mixed = tl.dot(weights.to(values.dtype), values, input_precision="ieee")
        tl.store(out + (tokens * HEADS + head) * DIM + dims, mixed, new)


@triton.jit(do_not_specialize=["start"])
def attend_next(
    qkv: tl.tensor,
    scales: tl.tensor,
    gain: tl.tensor,
    rope: tl.tensor,
    past: tl.tensor,
    out: tl.tensor,
    eps: tl.tensor,
    start: tl.tensor,
    past_stride: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The same for one new position, for which the tensor cores' tiles are too large. A program has BLOCK heads."""
    row, dims = tl.program_id(1), tl.arange(0, DIM)[None, :]
    heads = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    source, kv_heads = qkv + row * (HEADS + 2 * KV_HEADS) * DIM, heads // (HEADS // KV_HEADS)
    cached, angles = past + row * past_stride + kv_heads * DIM + dims, rope + start * DIM
    take_turn(OVERLAP, EARLY=True)
    scale = 1.0 if scales is None else tl.load(scales + row)
    query = rotated(source, heads, scale, gain, angles, eps, DIM) * DIM**-0.5
    key = rotated(source, HEADS + kv_heads, scale, gain, angles, eps, DIM)
    value = tl.load(source + (HEADS + KV_HEADS + kv_heads) * DIM + dims).to(tl.float32) * scale
    mixed, peak, total = value, tl.sum(query * key, 1, keep_dims=True), tl.full([BLOCK, 1], 1.0, tl.float32)
    for position in tl.range(start, num_stages=4):
        score = tl.sum(query * tl.load(cached + 2 * position * KV_HEADS * DIM), 1, keep_dims=True)
        higher = tl.maximum(peak, score)
        weight, fade = tl.exp(score - higher), tl.exp(peak - higher)
        mixed = mixed * fade + weight * tl.load(cached + (2 * position + 1) * KV_HEADS * DIM)
        peak, total = higher, total * fade + weight
    tl.store(out + (row * HEADS + heads) * DIM + dims, mixed * (1 / total))
    tl.store(cached + 2 * start * KV_HEADS * DIM, key, heads % (HEADS // KV_HEADS) == 0)
    tl.store(cached + (2 * start + 1) * KV_HEADS * DIM, value, heads % (HEADS // KV_HEADS) == 0)
