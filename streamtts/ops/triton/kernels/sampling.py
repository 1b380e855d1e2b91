"""The sampler as one kernel. It finds the top-k and top-p thresholds by bisection, which needs no sort."""

import triton
import triton.language as tl

from streamtts.ops.triton.kernels.overlap import take_turn


@triton.jit
def _crossing(ranks: tl.tensor, weights: tl.tensor, limit: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """The highest rank at which the weight of the tokens at or above it exceeds `limit`."""
    found = tl.zeros([], tl.uint32)
    for bit in range(BITS):
        trial = found | (tl.full([], 1, tl.uint32) << (BITS - 1 - bit)).to(tl.uint32)
        found = tl.where(tl.sum(tl.where(ranks >= trial, weights, 0.0)) > limit, trial, found)
    return found


@triton.jit(
    do_not_specialize=["row_stride", "draw_stride"],
    do_not_specialize_on_alignment=["uniform", "temperature", "top_k", "top_p"],
)
def sample(
    logits: tl.tensor,
    uniform: tl.tensor,
    temperature: tl.tensor,
    top_k: tl.tensor,
    top_p: tl.tensor,
    out: tl.tensor,
    row_stride: tl.tensor,
    draw_stride: tl.tensor,
    GREEDY_BELOW: tl.constexpr,
    FILTER_FIRST: tl.constexpr,
    SIZE: tl.constexpr,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, draw, tokens = tl.program_id(0), tl.program_id(1), tl.arange(0, BLOCK)
    index = row * tl.num_programs(1) + draw
    take_turn(OVERLAP)
    values = tl.load(logits + index * SIZE + tokens, tokens < SIZE, -float("inf")).to(tl.float32)
    heat, k, p = tl.load(temperature + row), tl.load(top_k + row), tl.load(top_p + row)
    best = tl.max(values)
    if heat <= GREEDY_BELOW:
        drawn = tl.min(tl.where(values == best, tokens, SIZE - 1))
    else:
        # Unsigned integers in the floats' order; bfloat16 needs only the top 16 bits.
        bits = values.to(tl.int32, bitcast=True)
        ranks = (bits ^ ((bits >> 31) | -0x80000000)).to(tl.uint32, bitcast=True) >> (32 - BITS)
        weights = tl.exp((values - best) / heat)
        k = tl.where((k > 0) & (k < SIZE), k, SIZE)
        floor = _crossing(ranks, 1.0, k - 0.5, BITS)
        if p < 1:
            if FILTER_FIRST:
                shares = tl.exp(values - best)
                limit = p * tl.sum(shares)
                edge = _crossing(ranks, shares, limit, BITS)
                above = tl.sum(tl.where(ranks > edge, shares, 0.0))
                dropped = (above > 0) & (above + tl.max(tl.where(ranks == edge, shares, 0.0)) > limit)
                floor = tl.maximum(floor, edge + dropped.to(tl.uint32))
            else:  # of the tokens that tie at the k-th place, only enough to make k count towards the mass
                tied = (k - tl.sum((ranks > floor).to(tl.float32))) * tl.max(tl.where(ranks == floor, weights, 0.0))
                limit = p * (tl.sum(tl.where(ranks > floor, weights, 0.0)) + tied)
                floor = tl.maximum(floor, _crossing(ranks, weights, limit, BITS))
        weights = tl.where(ranks >= floor, weights, 0.0)
        cdf = tl.cumsum(weights)
        point = tl.load(uniform + row * row_stride + draw * draw_stride) * tl.max(cdf)
        # A parallel sum is not quite monotonic, so the draw must be made to land on a kept token.
        last = tl.max(tl.where(weights > 0, tokens, 0))
        drawn = tl.min(tl.where((cdf > point) & (weights > 0), tokens, last))
    tl.store(out + index, drawn)
