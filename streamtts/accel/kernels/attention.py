"""Paged attention for a flat batch of tokens."""

import triton
import triton.language as tl

from streamtts.accel.kernels.overlap import take_turn


@triton.jit
def store(
    qkv: tl.tensor,
    gain: tl.tensor,
    rope: tl.tensor,
    pool: tl.tensor,
    table: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    q: tl.tensor,
    eps: tl.tensor,
    table_stride: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    token, dims = tl.program_id(0), tl.arange(0, DIM)[None, :]
    heads = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    real, rotated, across = heads < HEADS + 2 * KV_HEADS, heads < HEADS + KV_HEADS, (dims + DIM // 2) % DIM
    take_turn(OVERLAP, EARLY=True)
    position = tl.load(positions + token)
    row = tl.load(table + tl.load(slots + token) * table_stride + position).to(tl.int64)
    source = qkv + (token * (HEADS + 2 * KV_HEADS) + heads) * DIM
    raw = tl.load(source + dims, real, 0.0).to(tl.float32)
    values, partners = raw, tl.load(source + across, real, 0.0).to(tl.float32)
    if gain is not None:
        inverse = tl.rsqrt(tl.sum(raw * raw, 1, keep_dims=True) / DIM + eps)
        values *= inverse * tl.load(gain + heads * DIM + dims, rotated, 0.0).to(tl.float32)
        partners *= inverse * tl.load(gain + heads * DIM + across, rotated, 0.0).to(tl.float32)
    angles = rope + position * DIM + dims % (DIM // 2)
    cos, sin = tl.load(angles), tl.load(angles + DIM // 2)
    values = tl.where(rotated, values * cos + tl.where(dims < DIM // 2, -partners, partners) * sin, raw)
    tl.store(q + (token * HEADS + heads) * DIM + dims, values, heads < HEADS)
    tl.store(pool + (row * 2 * KV_HEADS + heads - HEADS) * DIM + dims, values, real & (heads >= HEADS))


@triton.jit
def attend(
    q: tl.tensor,
    pool: tl.tensor,
    table: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    table_stride: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program for each KV head, token and share of the context; `merge` joins the shares if there are several."""
    kv_head, token, share, shares = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    group, dims = tl.arange(0, 16), tl.arange(0, DIM)[None, :]
    heads, real = token * HEADS + kv_head * (HEADS // KV_HEADS) + group, group < HEADS // KV_HEADS
    take_turn(OVERLAP, EARLY=True)
    length = tl.load(positions + token) + 1
    table += tl.load(slots + token) * table_stride
    queries = tl.load(q + heads[:, None] * DIM + dims, real[:, None], 0.0)
    peak, total, mixed = tl.full([16], -1e30, tl.float32), tl.zeros([16], tl.float32), tl.zeros([16, DIM], tl.float32)
    for start in range(share * BLOCK, length, shares * BLOCK):
        at = start + tl.arange(0, BLOCK)
        rows = tl.load(table + at, at < length, 0).to(tl.int64)
        source = pool + (rows[:, None] * 2 * KV_HEADS + kv_head) * DIM + dims
        keys = tl.load(source, (at < length)[:, None], 0.0)
        values = tl.load(source + KV_HEADS * DIM, (at < length)[:, None], 0.0)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * DIM**-0.5
        scores = tl.where((at < length)[None, :], scores, -1e30)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None], input_precision="ieee")
        peak, total = higher, total * fade + tl.sum(weights, 1)
    total = tl.maximum(total, 1e-30)  # a share past the end of the context
    tl.store(out + (heads[:, None] * shares + share) * DIM + dims, mixed / total[:, None], real[:, None])
    if log_sums is not None:
        tl.store(log_sums + heads * shares + share, peak + tl.log(total), real)


@triton.jit
def merge(
    parts: tl.tensor,
    log_sums: tl.tensor,
    out: tl.tensor,
    SHARES: tl.constexpr,
    DIM: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    head, dims = tl.program_id(0), tl.arange(0, DIM)
    shares = head * SHARES + tl.arange(0, SHARES)[:, None]
    take_turn(OVERLAP, EARLY=True)
    sums = tl.load(log_sums + shares)
    weights = tl.exp(sums - tl.max(sums))
    mixed = tl.sum(tl.load(parts + shares * DIM + dims[None, :]) * weights, 0)
    tl.store(out + head * DIM + dims, mixed / tl.sum(weights))
