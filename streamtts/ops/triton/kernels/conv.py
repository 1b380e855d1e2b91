"""Convolutions of streams and of whole clips. Tiles past a row's count are skipped, so padding costs little."""

import triton
import triton.language as tl

from streamtts.ops.triton.kernels.overlap import take_turn


@triton.jit
def sine_squared(angles: tl.tensor, ROUGH: tl.constexpr) -> tl.tensor:
    if ROUGH:  # the GPU's own sine, which is exact to well within 16 bits
        sine = tl.inline_asm_elementwise("sin.approx.f32 $0, $1;", "=f,f", [angles], tl.float32, True, 1)
    else:  # Taylor's series is good to 1e-7 within a quarter turn, and is a fraction of the code of `tl.sin`
        half_turns = angles * 0.3183098861837907
        x = (half_turns - tl.floor(half_turns + 0.5)) * 3.141592653589793
        y = x * x
        sine = x + x * y * (-1 / 6 + y * (1 / 120 + y * (-1 / 5040 + y * (1 / 362880 - y * (1 / 39916800)))))
    return sine * sine


@triton.jit
def activate(
    values: tl.tensor, snake: tl.tensor, slope: tl.tensor, channels: tl.tensor, width: tl.tensor, ROUGH: tl.constexpr
) -> tl.tensor:
    if snake is not None:
        alphas = tl.load(snake + channels, channels < width, 1.0)
        betas = tl.load(snake + width + channels, channels < width, 1.0)
        values += sine_squared(alphas * values, ROUGH) * (1 / betas)
    else:
        values = tl.where(values < 0, values * slope, values)
    return values


@triton.jit(
    do_not_specialize=["length", "history", "rate", "lag"],
    do_not_specialize_on_alignment=["slots", "starts", "counts", "ends"],
)
def window(
    x: tl.tensor,
    snake: tl.tensor,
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
        values = activate(values, snake, slope, channels, width, OVERLAP and x.dtype.element_ty != tl.float32)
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


@triton.jit(do_not_specialize=["length", "left", "padded"])
def pad(
    x: tl.tensor,
    snake: tl.tensor,
    out: tl.tensor,
    real: tl.tensor,
    slope: tl.tensor,
    length: tl.tensor,
    left: tl.tensor,
    padded: tl.tensor,
    width: tl.tensor,
    COLUMNS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    tiles, row = tl.cdiv(width, CHANNELS), tl.program_id(1).to(tl.int64)
    columns = tl.program_id(0) // tiles * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    channels = tl.program_id(0) % tiles * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    take_turn(OVERLAP)
    end = length if real is None else tl.minimum(tl.load(real).to(tl.int32), length)
    inside = (columns >= left) & (columns - left < end) & (channels < width)
    values = tl.load(x + (row * length + columns - left) * width + channels, inside, 0.0).to(tl.float32)
    values = activate(values, snake, slope, channels, width, False)  # every activation leaves zero as it is
    tl.store(out + (row * padded + columns) * width + channels, values, (columns < padded) & (channels < width))


@triton.jit(
    do_not_specialize=["rows", "padded", "pitch", "length", "taps", "dilation", "stride", "rate"],
    do_not_specialize_on_alignment=["counts"],
)
def convolve(
    x: tl.tensor,
    weight: tl.tensor,
    x_tiles: tl.tensor_descriptor,
    weight_tiles: tl.tensor_descriptor,
    bias: tl.tensor,
    snake: tl.tensor,
    mix: tl.tensor,
    mix_bias: tl.tensor,
    skip: tl.tensor,
    out: tl.tensor,
    counts: tl.tensor,
    slope: tl.tensor,
    skip_stride: tl.tensor,
    rows: tl.tensor,
    padded: tl.tensor,
    pitch: tl.tensor,
    length: tl.tensor,
    into: tl.tensor,
    width: tl.tensor,
    taps: tl.tensor,
    span: tl.tensor,
    dilation: tl.tensor,
    stride: tl.tensor,
    rate: tl.tensor,
    DEPTHWISE_TAPS: tl.constexpr,
    COLUMNS: tl.constexpr,
    CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """An implicit matrix product, in which each tap reads `span` values, and with `mix` a pointwise one after it.

    Rows are `pitch` columns apart, and a tile runs on into the next. A copied tile is one block of x, so then the pitch
    is either that of x or a whole number of tiles.
    """
    tiles = tl.cdiv(width, CHANNELS)
    first, first_channel = tl.program_id(0) // tiles * COLUMNS, tl.program_id(0) % tiles * CHANNELS
    flat, channels = first + tl.arange(0, COLUMNS)[:, None], first_channel + tl.arange(0, CHANNELS)[None, :]
    row, column = flat // pitch, flat % pitch
    take_turn(OVERLAP)
    fed = tl.where(row < rows, length, 0) if counts is None else tl.load(counts + row, row < rows, 0) * rate
    wanted = column < fed
    if tl.max(wanted.to(tl.int32)) > 0:
        source = x + (row * padded + column * stride).to(tl.int64) * into
        total, inside = tl.zeros([COLUMNS, CHANNELS], tl.float32), wanted & (channels < width)
        slices = tl.cdiv(span, DEPTH)
        if DEPTHWISE_TAPS > 0:
            for tap in tl.static_range(DEPTHWISE_TAPS):
                values = tl.load(source + tap * dilation * into + channels, inside, 0.0).to(tl.float32)
                total += values * tl.load(weight + tap * width + channels, channels < width, 0.0).to(tl.float32)
        elif x_tiles is not None:
            top = first // pitch * padded + first % pitch
            for step in range(taps * slices):
                values = x_tiles.load([top + step // slices * dilation, step % slices * DEPTH])
                total = tl.dot(values, weight_tiles.load([first_channel, step * DEPTH]).T, total)
        else:
            for step in range(taps * slices):
                tap, depths = step // slices, step % slices * DEPTH + tl.arange(0, DEPTH)
                values = tl.load(
                    source + tap * dilation * into + depths[None, :], wanted & (depths[None, :] < span), 0.0
                )
                filters = weight + (channels * taps + tap) * span + depths[:, None]
                filters = tl.load(filters, (channels < width) & (depths[:, None] < span), 0.0)
                # Float32 takes three TF32 products, as one alone is no more exact than float16.
                total = tl.dot(values, filters, total, input_precision="tf32x3")
        if bias is not None:
            total += tl.load(bias + channels, channels < width, 0.0).to(tl.float32)
        total = activate(total, snake, slope, channels, width, OVERLAP and x.dtype.element_ty != tl.float32)
        target = out + (row * length + column).to(tl.int64) * width
        skipped = None if skip is None else skip + row * skip_stride + column.to(tl.int64) * width
        if mix is None:
            _add_and_store(total, None, skipped, target, channels, wanted, width)
        else:
            # In two halves, as the whole result would not fit in the registers beside its input.
            activated, inner = total.to(mix.dtype.element_ty), tl.arange(0, CHANNELS)[:, None]
            for half in tl.static_range(2):
                outer = half * CHANNELS // 2 + tl.arange(0, CHANNELS // 2)[None, :]
                mixing = tl.load(mix + outer * width + inner, (outer < width) & (inner < width), 0.0)
                _add_and_store(tl.dot(activated, mixing), mix_bias, skipped, target, outer, wanted, width)


@triton.jit
def _add_and_store(
    total: tl.tensor,
    bias: tl.tensor,
    skip: tl.tensor,
    out: tl.tensor,
    channels: tl.tensor,
    wanted: tl.tensor,
    width: tl.tensor,
) -> None:
    """`skip` and `out` point at each column."""
    inside = wanted & (channels < width)
    if bias is not None:
        total += tl.load(bias + channels, channels < width, 0.0).to(tl.float32)
    if skip is not None:
        total += tl.load(skip + channels, inside, 0.0).to(tl.float32)
    tl.store(out + channels, total, inside)
