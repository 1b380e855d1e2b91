"""Finds the token of its text that a query attends to most."""

import triton
import triton.language as tl

from streamtts.ops.triton.kernels.overlap import take_turn


@triton.jit(do_not_specialize=["first_head", "out_stride"])
def locate(
    q: tl.tensor,
    pool: tl.tensor,
    table: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    texts: tl.tensor,
    out: tl.tensor,
    first_head: tl.tensor,
    table_stride: tl.tensor,
    out_stride: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program for each token and head."""
    token, column, dims = tl.program_id(0), tl.program_id(1), tl.arange(0, DIM)[None, :]
    head = first_head + column
    take_turn(OVERLAP, EARLY=True)
    slot = tl.load(slots + token)
    start, length = tl.load(texts + 2 * slot), tl.load(texts + 2 * slot + 1)
    length = tl.minimum(length, tl.load(positions + token) + 1 - start)
    query = tl.load(q + (token * HEADS + head) * DIM + dims).to(tl.float32)
    peaks, best = tl.full([BLOCK], -1e30, tl.float32), tl.zeros([BLOCK], tl.int32)
    for first in range(0, length, BLOCK):
        places = first + tl.arange(0, BLOCK)
        rows = tl.load(table + slot * table_stride + start + places, places < length, 0).to(tl.int64)
        source = pool + (rows[:, None] * 2 * KV_HEADS + head // (HEADS // KV_HEADS)) * DIM + dims
        scores = tl.sum(tl.load(source, (places < length)[:, None], 0.0).to(tl.float32) * query, 1)
        higher = (places < length) & (scores > peaks)
        peaks, best = tl.where(higher, scores, peaks), tl.where(higher, places, best)
    tl.store(out + token * out_stride + column, tl.max(tl.where(peaks == tl.max(peaks), best, 0)))
