"""Paged attention for a flat batch of tokens, and dense attention for very short sequences."""

import triton
import triton.language as tl

from streamtts.accel.kernels.overlap import take_turn


@triton.jit
def _rotate(
    values: tl.tensor, partners: tl.tensor, angles: tl.tensor, dims: tl.tensor, mask: tl.tensor, DIM: tl.constexpr
) -> tl.tensor:
    """`partners` are the values half a head away; `angles` points at each row's cosines."""
    cos = tl.load(angles + dims % (DIM // 2), mask, 0.0)
    sin = tl.load(angles + dims % (DIM // 2) + DIM // 2, mask, 0.0)
    return values * cos + tl.where(dims < DIM // 2, -partners, partners) * sin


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
    values = tl.where(rotated, _rotate(values, partners, rope + position * DIM, dims, dims < DIM, DIM), raw)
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


@triton.jit(do_not_specialize=["start", "length"])
def attend_short(
    qkv: tl.tensor,
    rope: tl.tensor,
    past: tl.tensor,
    out: tl.tensor,
    start: tl.tensor,
    length: tl.tensor,
    past_stride: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program for each row and head. A tile's rows are positions, of which `length` from `start` are new."""
    row, head = tl.program_id(0), tl.program_id(1)
    kv_head, positions, dims = head // (HEADS // KV_HEADS), tl.arange(0, 16)[:, None], tl.arange(0, DIM)[None, :]
    new, across = (positions >= start) & (positions < start + length), (dims + DIM // 2) % DIM
    tokens = row * length + positions - start
    source = qkv + (tokens * (HEADS + 2 * KV_HEADS) + head) * DIM
    k_source, angles = source + (HEADS + kv_head - head) * DIM, rope + positions * DIM
    take_turn(OVERLAP, EARLY=True)
    values = tl.load(k_source + KV_HEADS * DIM + dims, new, 0.0)
    queries = _rotate(tl.load(source + dims, new, 0.0), tl.load(source + across, new, 0.0), angles, dims, new, DIM)
    keys = _rotate(tl.load(k_source + dims, new, 0.0), tl.load(k_source + across, new, 0.0), angles, dims, new, DIM)
    queries, keys = queries.to(values.dtype), keys.to(values.dtype)
    visible = tl.arange(0, 16)[None, :] < start + length
    if past is not None:
        cached = past + row * past_stride + (positions * 2 * KV_HEADS + kv_head) * DIM + dims
        keys = tl.where(new, keys, tl.load(cached, positions < start, 0.0))
        values = tl.where(new, values, tl.load(cached + KV_HEADS * DIM, positions < start, 0.0))
        if head % (HEADS // KV_HEADS) == 0:
            tl.store(cached, keys, new)
            tl.store(cached + KV_HEADS * DIM, values, new)
        visible = tl.arange(0, 16)[None, :] <= positions
    scores = tl.where(visible, tl.dot(queries, tl.trans(keys), input_precision="ieee") * DIM**-0.5, -1e30)
    weights = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
    mixed = tl.dot(weights.to(values.dtype), values, input_precision="ieee") / tl.sum(weights, 1, keep_dims=True)
    tl.store(out + (tokens * HEADS + head) * DIM + dims, mixed, new)
