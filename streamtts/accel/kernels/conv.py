"""Streaming convolutions. Tiles past a row's count are skipped, so a batch's padding costs next to nothing."""

import triton
import triton.language as tl

from streamtts.accel.kernels.overlap import take_turn


@triton.jit(
    do_not_specialize=["length", "history", "rate", "lag"],
    do_not_specialize_on_alignment=["slots", "starts", "counts", "ends"],
)
def window(
    x: tl.tensor,
    alpha: tl.tensor,
    tails: tl.tensor,
    out: tl.tensor,
    slots: tl.tensor,
    starts: tl.tensor,
    counts: tl.tensor,
    ends: tl.tensor,
    slope: tl.tensor,
    x_stride: tl.tensor,
    length: tl.tensor,
    history: tl.tensor,
    width: tl.tensor,
    rate: tl.tensor,
    lag: tl.tensor,
    COLUMNS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, first = tl.program_id(2), tl.program_id(1) * COLUMNS
    columns = first + tl.arange(0, COLUMNS)[:, None]
    channels = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    take_turn(OVERLAP)
    filled = history + tl.load(counts + row) * rate
    if first < filled:
        inside = (columns < filled) & (channels < width)
        source = x + row * x_stride + (columns - history) * width + channels
        values = tl.load(source, inside & (columns >= history), 0.0).to(tl.float32)
        if alpha is not None:
            alphas = tl.load(alpha + channels, channels < width, 1.0)
            if OVERLAP:  # a real GPU, whose fast sine is exact to well within 16 bits
                sine = tl.inline_asm_elementwise(
                    "sin.approx.f32 $0, $1;", "=f,f", [alphas * values], tl.float32, True, 1
                )
            else:
                sine = tl.sin(alphas * values)
            values += sine * sine * (1 / tl.load(alpha + width + channels, channels < width, 1.0))
        else:
            values = tl.where(values < 0, values * slope, values)
        if tails is not None:
            tail = tails + (tl.load(slots + row).to(tl.int64) * history + columns) * width + channels
            values = tl.where(columns < history, tl.load(tail, inside & (columns < history), 0.0), values)
            times = tl.load(starts + row) * rate + columns - history - lag
            values = tl.where((times >= 0) & (times < tl.load(ends + row) * rate), values, 0.0)
        tl.store(out + (row * (history + length) + columns) * width + channels, values, inside)


@triton.jit(do_not_specialize=["length", "history", "rate"], do_not_specialize_on_alignment=["slots", "counts"])
def keep_tail(
    windows: tl.tensor,
    tails: tl.tensor,
    slots: tl.tensor,
    counts: tl.tensor,
    length: tl.tensor,
    history: tl.tensor,
    width: tl.tensor,
    rate: tl.tensor,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, at = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    take_turn(OVERLAP)
    source = windows + (row * (history + length) + tl.load(counts + row) * rate) * width
    tail = tails + tl.load(slots + row).to(tl.int64) * history * width
    tl.store(tail + at, tl.load(source + at, at < history * width), at < history * width)


@triton.jit(do_not_specialize=["rows", "length", "taps", "dilation", "rate"], do_not_specialize_on_alignment=["counts"])
def convolve(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    skip: tl.tensor,
    out: tl.tensor,
    counts: tl.tensor,
    skip_stride: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    into: tl.tensor,
    width: tl.tensor,
    taps: tl.tensor,
    dilation: tl.tensor,
    rate: tl.tensor,
    DEPTHWISE: tl.constexpr,
    COLUMNS: tl.constexpr,
    CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """An implicit matrix product. A tile's columns run on from one row into the next."""
    tiles = tl.cdiv(width, CHANNELS)
    flat = tl.program_id(0) // tiles * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    channels = tl.program_id(0) % tiles * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    row, column = flat // length, flat % length
    take_turn(OVERLAP)
    wanted = column < tl.load(counts + row, row < rows, 0) * rate
    if tl.max(wanted.to(tl.int32)) > 0:
        source = x + (row * (length + (taps - 1) * dilation) + column) * into
        total, inside = tl.zeros([COLUMNS, CHANNELS], tl.float32), wanted & (channels < width)
        if DEPTHWISE:
            for tap in range(taps):
                values = tl.load(source + tap * dilation * into + channels, inside, 0.0).to(tl.float32)
                total += values * tl.load(weight + channels * taps + tap, channels < width, 0.0).to(tl.float32)
        else:
            slices = tl.cdiv(into, DEPTH)
            for step in range(taps * slices):
                tap, depths = step // slices, step % slices * DEPTH + tl.arange(0, DEPTH)
                values = tl.load(
                    source + tap * dilation * into + depths[None, :], wanted & (depths[None, :] < into), 0.0
                )
                filters = weight + (channels * taps + tap) * into + depths[:, None]
                total = tl.dot(values, tl.load(filters, (channels < width) & (depths[:, None] < into), 0.0), total)
        if bias is not None:
            total += tl.load(bias + channels, channels < width, 0.0).to(tl.float32)
        if skip is not None:
            total += tl.load(skip + row * skip_stride + column * width + channels, inside, 0.0).to(tl.float32)
        tl.store(out + flat * width + channels, total, inside)
