"""A reference encoder's convolution: as exact as float32, in three products of float16.

A number is split into its nearest float16 and what that leaves, which holds 11 bits more. The product of the two
remainders is too small to matter.
"""

import triton
import triton.language as tl

from streamtts.ops.triton.kernels.conv import activate
from streamtts.ops.triton.kernels.overlap import take_turn

# A remainder is scaled up by this, as float16 would round it away.
REMAINDER_GAIN = tl.constexpr(2048.0)
# Inputs are scaled down by this, so that they overflow only past a million.
HEADROOM = tl.constexpr(16.0)


@triton.jit(do_not_specialize=["length", "taps", "dilation", "stride"])
def convolve_clip(
    x: tl.tensor,
    nearest: tl.tensor,
    remainders: tl.tensor,
    bias: tl.tensor,
    snake: tl.tensor,
    skip: tl.tensor,
    out: tl.tensor,
    slope: tl.tensor,
    length: tl.tensor,
    into: tl.tensor,
    width: tl.tensor,
    group_width: tl.tensor,
    taps: tl.tensor,
    span: tl.tensor,
    dilation: tl.tensor,
    stride: tl.tensor,
    COLUMNS: tl.constexpr,
    CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """An implicit matrix product for each group of channels, in which each tap reads `span` values."""
    group, tiles, slices = tl.program_id(1), tl.cdiv(group_width, CHANNELS), tl.cdiv(span, DEPTH)
    columns = (tl.program_id(0) // tiles * COLUMNS + tl.arange(0, COLUMNS)[:, None]).to(tl.int64)
    members = tl.program_id(0) % tiles * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    channels, wanted, is_member = group * group_width + members, columns < length, members < group_width
    source = x + columns * stride * into + group * span
    total, small = tl.zeros([COLUMNS, CHANNELS], tl.float32), tl.zeros([COLUMNS, CHANNELS], tl.float32)
    take_turn(OVERLAP)
    for step in range(taps * slices):
        tap, depths = step // slices, step % slices * DEPTH + tl.arange(0, DEPTH)
        values = tl.load(source + tap * dilation * into + depths[None, :], wanted & (depths[None, :] < span), 0.0)
        rounded = (values * (1 / HEADROOM)).to(tl.float16)
        left = (values * (REMAINDER_GAIN / HEADROOM) - rounded.to(tl.float32) * REMAINDER_GAIN).to(tl.float16)
        places, exists = (channels * taps + tap) * span + depths[:, None], is_member & (depths[:, None] < span)
        filters = tl.load(nearest + places, exists, 0.0)
        # Summed outside the tensor cores, which round towards zero: over a long sum that would cost five bits.
        total += HEADROOM * tl.dot(rounded, filters)
        small = tl.dot(rounded, tl.load(remainders + places, exists, 0.0), tl.dot(left, filters, small))
    total += small * (HEADROOM / REMAINDER_GAIN)
    if bias is not None:
        total += tl.load(bias + channels, is_member, 0.0)
    total, results = activate(total, snake, slope, channels, width, False), columns * width + channels
    if skip is not None:
        total += tl.load(skip + results, wanted & is_member, 0.0)
    tl.store(out + results, total, wanted & is_member)
