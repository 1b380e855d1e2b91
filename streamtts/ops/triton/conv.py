"""The codecs' operations, on Triton kernels. Tile sizes were chosen on an H200, by timing single layers."""

from typing import NamedTuple

from torch import Tensor
from triton import cdiv

from streamtts.ops.reference import Activation, Clock, Ops
from streamtts.ops.triton.kernels import conv
from streamtts.ops.triton.launch import launch


def _dense_rows(x: Tensor) -> Tensor:
    return x if x[0].is_contiguous() else x.contiguous()


def _unpack(activation: Activation) -> tuple[Tensor | None, float]:
    return (activation, 1.0) if isinstance(activation, Tensor) else (None, activation or 1.0)


class Tile(NamedTuple):
    columns: int
    channels: int
    depth: int
    warps: int
    stages: int


def pick_tile(columns: int, span: int, width: int, itemsize: int, depthwise: bool) -> Tile:
    """For a convolution that gives `columns` by `width` values, and reads `span` for each tap."""
    is_few = columns * width < 128 * 64 * 128  # too few large tiles to fill the GPU
    if depthwise:
        return Tile(64, 32, 32, 4, 1)
    if itemsize > 2:
        return Tile(64, 32, 64, 4, 3) if is_few else Tile(128, 64, 32, 4, 3)
    if is_few:
        return Tile(64, 32, 32 if span % 64 else 64, 4, 4)
    # Small enough that an SM holds several, so that one's activation overlaps another's products.
    if width <= 32:
        return Tile(128, 32, 32, 4, 3)
    return Tile(128, 64, 64, 4, 3) if span % 64 == 0 and width % 64 == 0 else Tile(128, 128, 32, 4, 4)


class FusedConvOps(Ops):
    def window(self, x: Tensor, activation: Activation, tails: Tensor | None, clock: Clock, lag: int) -> Tensor:
        if activation is None and tails is None:
            return x
        x, (rows, length, width) = _dense_rows(x), x.shape
        history, rate = 0 if tails is None else tails.shape[1], length // clock.frames
        snake, slope = _unpack(activation)
        out, channels = x.new_empty(rows, history + length, width), 32 if width % 64 else 64
        grid = (cdiv(width, channels), cdiv(history + length, 4096 // channels), rows)
        sizes = (x.stride(0), length, history, width, rate, lag, 4096 // channels, channels)
        streams = (clock.slots, clock.starts, clock.counts, clock.ends)
        launch(conv.window, grid, x, snake, tails, out, *streams, slope, *sizes)
        if tails is not None:
            spread = (cdiv(history * width, 2048), rows)
            launch(conv.keep_tail, spread, out, tails, clock.slots, clock.counts, length, history, width, rate, 2048)
        return out

    def pad(self, x: Tensor, activation: Activation, padding: tuple[int, int], length: Tensor | None) -> Tensor:
        if activation is None and length is None and not any(padding):
            return x
        (rows, columns, width), (snake, slope) = x.shape, _unpack(activation)
        padded = columns + sum(padding)
        out, grid = x.new_empty(rows, padded, width), (cdiv(padded, 32) * cdiv(width, 64), rows)
        launch(conv.pad, grid, x.contiguous(), snake, out, length, slope, columns, padding[0], padded, width, 32, 64)
        return out

    def convolve(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        dilation: int,
        skip: Tensor | None,
        clock: Clock | None,
        stride: int = 1,
        then: Activation = None,
    ) -> Tensor:
        (rows, padded, into), (width, taps, span) = x.shape, weight.shape
        length, depthwise = (padded - (taps - 1) * dilation - 1) // stride + 1, span != into
        if depthwise:  # read tap by tap, which is how `Conv` stores it
            weight = weight.transpose(0, 1)
        elif dilation == 1:  # the taps lie side by side, so they are read as one
            taps, span = 1, taps * span
        out, skip = x.new_empty(rows, length, width), None if skip is None else _dense_rows(skip)
        counts, rate = (None, 0) if clock is None else (clock.counts, length // clock.frames)
        (snake, slope), tile = _unpack(then), pick_tile(rows * length, span, width, x.itemsize, depthwise)
        skip_stride = 0 if skip is None or rows == 1 else skip.stride(0)
        arguments = (x.contiguous(), weight.contiguous(), bias, skip, snake, out, counts, slope, skip_stride)
        sizes = (rows, padded, length, into, width, taps, span, dilation, stride, rate, taps if depthwise else 0)
        grid = (cdiv(rows * length, tile.columns) * cdiv(width, tile.channels),)
        shape = (tile.columns, tile.channels, tile.depth)
        launch(conv.convolve, grid, *arguments, *sizes, *shape, num_warps=tile.warps, num_stages=tile.stages)
        return out
