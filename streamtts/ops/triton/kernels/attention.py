"""Paged attention for a flat batch of tokens. `ops.triton.paged` says how the kernels share the work."""

import triton
import triton.language as tl

from streamtts.ops.triton.kernels.overlap import catch_up, run_alongside, take_turn
from streamtts.ops.triton.kernels.rope import rotated


@triton.jit(do_not_specialize_on_alignment=["slots", "positions"])
def store(
    qkv: tl.tensor,
    scales: tl.tensor,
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
    real, is_value = heads < HEADS + 2 * KV_HEADS, heads >= HEADS + KV_HEADS
    take_turn(OVERLAP, EARLY=True)
    position = tl.load(positions + token)
    row = tl.load(table + tl.load(slots + token) * table_stride + position).to(tl.int64)
    source, scale = qkv + token * (HEADS + 2 * KV_HEADS) * DIM, 1.0 if scales is None else tl.load(scales + token)
    turned = rotated(source, tl.where(is_value, 0, heads), scale, gain, rope + position * DIM, eps, DIM)
    raw = tl.load(source + heads * DIM + dims, real & is_value, 0.0).to(tl.float32)
    values = tl.where(is_value, raw * scale, turned)
    tl.store(q + (token * HEADS + heads) * DIM + dims, values, heads < HEADS)
    tl.store(pool + (row * 2 * KV_HEADS + heads - HEADS) * DIM + dims, values, real & (heads >= HEADS))


@triton.jit(do_not_specialize=["tokens"], do_not_specialize_on_alignment=["slots", "positions"])
def plan_tiles(
    table: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    shared: tl.tensor,
    reaches: tl.tensor,
    members: tl.tensor,
    count: tl.tensor,
    tokens: tl.tensor,
    table_stride: tl.tensor,
    TILE: tl.constexpr,
    WINDOW: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program for each token, which looks for its like in its WINDOW. Every TILE-th of a kind starts a tile."""
    token = tl.program_id(0)
    others = token // WINDOW * WINDOW + tl.arange(0, WINDOW)
    inside, mine = others < tokens, others == token
    take_turn(OVERLAP)
    slot = tl.load(slots + others, inside, 0)
    before = tl.load(slots + others - 1, inside & (others > 0), -1)
    prefilling = (slot == before) | (slot == tl.load(slots + others + 1, others + 1 < tokens, -1))
    reach = tl.where(prefilling, tl.load(positions + others, inside, 0) + 1, tl.load(shared + slot))
    # Slots that share a voice have the same pages for it, so their first row of the pool names the voice.
    kind = tl.where(prefilling, -1 - slot, tl.load(table + slot * table_stride))
    alike = inside & (reach > 0) & (kind == tl.sum(tl.where(mine, kind, 0)))
    ranks = tl.cumsum(alike.to(tl.int32)) - 1
    rank = tl.max(tl.where(mine & alike, ranks, -1))
    tl.store(reaches + others, reach, mine)
    if rank % TILE == 0:
        places = ranks - rank
        tl.store(members + tl.atomic_add(count, 1) * TILE + places, others, alike & (places >= 0) & (places < TILE))


@triton.jit
def _attend_rows(
    queries: tl.tensor,
    pool: tl.tensor,
    rows: tl.tensor,
    real: tl.tensor,
    seen: tl.tensor,
    sums: tl.tuple,
    KV_HEADS: tl.constexpr,
) -> tl.tuple:
    """Adds the `real` ones among some rows of the pool to the sums of the queries by which they are `seen`."""
    DIM: tl.constexpr = queries.shape[1]
    mixed, peak, total = sums
    source = pool + rows.to(tl.int64)[:, None] * 2 * KV_HEADS * DIM + tl.arange(0, DIM)[None, :]
    keys = tl.load(source, real[:, None], 0.0)
    values = tl.load(source + KV_HEADS * DIM, real[:, None], 0.0)
    scores = tl.where(seen, tl.dot(queries, tl.trans(keys), input_precision="ieee") * DIM**-0.5, -1e30)
    higher = tl.maximum(peak, tl.max(scores, 1))
    weights, fade = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
    mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None], input_precision="ieee")
    return mixed, higher, total * fade + tl.sum(weights, 1)


@triton.jit
def _begin(queries: tl.tensor) -> tl.tuple:
    """Each query's running sums: its weighted values, its highest score, and its weights relative to that score."""
    total = tl.zeros([queries.shape[0]], tl.float32)
    return tl.zeros(queries.shape, tl.float32), total - 1e30, total


@triton.jit
def _end(sums: tl.tuple) -> tuple[tl.tensor, tl.tensor]:
    """The result, and the log of each query's total weight, by which results over other ranges can be joined to it."""
    mixed, peak, total = sums
    total = tl.maximum(total, 1e-30)  # an empty range
    return mixed * (1 / total)[:, None], peak + tl.log(total)


@triton.jit
def _attend_range(
    queries: tl.tensor,
    limits: tl.tensor,
    pool: tl.tensor,
    table: tl.tensor,
    first: tl.tensor,
    stop: tl.tensor,
    stride: tl.tensor,
    KV_HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Attends to a BLOCK of positions at every `stride` from `first` to `stop`, each query only below its limit."""
    sums = _begin(queries)
    for start in range(first, stop, stride):
        at = start + tl.arange(0, BLOCK)
        rows = tl.load(table + at, at < stop, 0)
        sums = _attend_rows(queries, pool, rows, at < stop, at[None, :] < limits, sums, KV_HEADS)
    return _end(sums)


@triton.jit
def _attend_pages(
    queries: tl.tensor,
    pool: tl.tensor,
    table: tl.tensor,
    first: tl.tensor,
    stop: tl.tensor,
    KV_HEADS: tl.constexpr,
    PAGE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Attends to all from `first`, which begins a page. Many pages are looked up at once, so no read waits for one."""
    sums = _begin(queries)
    for start in range(first, stop, 16 * PAGE):
        starts = start + tl.arange(0, 16) * PAGE
        tops = tl.load(table + starts, starts < stop, 0)
        for page in range(start, tl.minimum(stop, start + 16 * PAGE), PAGE):
            rows = tl.sum(tl.where(starts == page, tops, 0)) + tl.arange(0, PAGE)
            real = page + tl.arange(0, PAGE) < stop
            sums = _attend_rows(queries, pool, rows, real, real[None, :], sums, KV_HEADS)
    return _end(sums)


@triton.jit(do_not_specialize_on_alignment=["slots"])
def attend_tiles(
    q: tl.tensor,
    pool: tl.tensor,
    table: tl.tensor,
    slots: tl.tensor,
    reaches: tl.tensor,
    members: tl.tensor,
    count: tl.tensor,
    parts: tl.tensor,
    log_sums: tl.tensor,
    table_stride: tl.tensor,
    PARTS: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Writes each head's parts. Programs take tiles in turn, as only the device knows how many."""
    kv_head, share = tl.program_id(0), tl.program_id(2)
    rows, dims = tl.arange(0, ROWS), tl.arange(0, DIM)[None, :]
    places = rows // (HEADS // KV_HEADS)
    pool += kv_head * DIM
    take_turn(OVERLAP)  # never EARLY: `attend_alone` starts at this signal, and reads what `store` wrote
    for tile in range(tl.program_id(1), tl.load(count), tl.num_programs(1)):
        tokens = tl.load(members + tile * TILE + places, places < TILE, -1)
        heads, real = tokens * HEADS + kv_head * (HEADS // KV_HEADS) + rows % (HEADS // KV_HEADS), tokens >= 0
        pages = table + tl.load(slots + tl.load(members + tile * TILE)) * table_stride
        limits = tl.load(reaches + tokens, real, 0)
        queries = tl.load(q + heads[:, None] * DIM + dims, real[:, None], 0.0)
        mixed, log_sum = _attend_range(
            queries, limits[:, None], pool, pages, share * BLOCK, tl.max(limits), PARTS * BLOCK, KV_HEADS, BLOCK
        )
        part = heads * PARTS + share
        tl.store(parts + part[:, None] * DIM + dims, mixed, real[:, None])
        tl.store(log_sums + part, log_sum, real)


@triton.jit(do_not_specialize_on_alignment=["slots", "positions"])
def attend_alone(
    q: tl.tensor,
    pool: tl.tensor,
    table: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    reaches: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    log_sums: tl.tensor,
    table_stride: tl.tensor,
    PARTS: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program for each KV head and token, which reads what no tile does, and joins the tiles' parts to that.

    With no tiles there is a program for each part instead, and `merge` joins them.
    """
    kv_head, token, share, shares = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    group, dims = tl.arange(0, 16), tl.arange(0, DIM)[None, :]
    heads, real = token * HEADS + kv_head * (HEADS // KV_HEADS) + group, group < HEADS // KV_HEADS
    pool += kv_head * DIM
    if reaches is None:
        take_turn(OVERLAP, EARLY=True)
        first = share * BLOCK
    else:
        run_alongside(OVERLAP)
        first = tl.load(reaches + token, cache_modifier=".cg")
    stop = tl.load(positions + token) + 1
    table += tl.load(slots + token) * table_stride
    queries = tl.load(q + heads[:, None] * DIM + dims, real[:, None], 0.0, cache_modifier=".cg")
    if reaches is None:
        mixed, log_sum = _attend_range(queries, stop, pool, table, first, stop, shares * BLOCK, KV_HEADS, BLOCK)
        tl.store(parts + (heads * PARTS + share)[:, None] * DIM + dims, mixed, real[:, None])
        tl.store(log_sums + heads * PARTS + share, log_sum, real)
    else:
        mixed, log_sum = _attend_pages(queries, pool, table, first, stop, KV_HEADS, BLOCK)
        catch_up(OVERLAP)
        is_tiled = real & (first > 0)  # the parts of a token in no tile may hold anything
        for index in tl.static_range(PARTS):
            other = tl.load(log_sums + heads * PARTS + index, is_tiled, -1e30)
            values = tl.load(parts + (heads * PARTS + index)[:, None] * DIM + dims, is_tiled[:, None], 0.0)
            peak = tl.maximum(log_sum, other)
            weight, total = tl.exp(other - peak), tl.exp(other - peak) + tl.exp(log_sum - peak)
            mixed, log_sum = mixed + (weight / total)[:, None] * (values - mixed), peak + tl.log(total)
        tl.store(out + heads[:, None] * DIM + dims, mixed, real[:, None])


@triton.jit
def merge(
    parts: tl.tensor, log_sums: tl.tensor, out: tl.tensor, PARTS: tl.constexpr, DIM: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    """Joins the parts of one head of one token."""
    head, dims = tl.program_id(0), tl.arange(0, DIM)[None, :]
    part = head * PARTS + tl.arange(0, PARTS)[:, None]
    take_turn(OVERLAP, EARLY=True)
    sums, values = tl.load(log_sums + part), tl.load(parts + part * DIM + dims).to(tl.float32)
    weights = tl.exp(sums - tl.max(sums))
    tl.store(out + head * DIM + dims, tl.sum(values * (weights / tl.sum(weights)), 0, keep_dims=True))
