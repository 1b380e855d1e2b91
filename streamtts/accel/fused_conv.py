"""The codecs' operations, on Triton kernels. Tile sizes were chosen on an H100."""

from typing import NamedTuple

from torch import Tensor
from triton import cdiv, next_power_of_2

from streamtts.accel.kernels import conv
from streamtts.accel.launch import launch
from streamtts.accel.plain import Activation, Clock, Ops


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
    if depthwise:
        return Tile(64, 32, 32, 4, 4)
    if itemsize > 2:
        return Tile(64, 64, 32, 4, 3)
    depth = 32 if span % 64 else 64
    if columns * width < 128 * 128 * 128:  # too few large tiles to fill the GPU
        return Tile(64, 32, depth, 4, 4)
    channels = min(128, max(32, next_power_of_2(width)))
    return Tile(128, channels, depth, 8 if channels == 128 else 4, 3)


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
        launch(conv.window, grid, x, snake, tails, out, *clock[:4], slope, *sizes)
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
        if dilation == 1 and not depthwise:  # the taps lie side by side, so they are read as one
            taps, span = 1, taps * span
        out, skip = x.new_empty(rows, length, width), None if skip is None else _dense_rows(skip)
        counts, rate = (None, 0) if clock is None else (clock.counts, length // clock.frames)
        (snake, slope), tile = _unpack(then), pick_tile(rows * length, span, width, x.itemsize, depthwise)
        skip_stride = 0 if skip is None or rows == 1 else skip.stride(0)
        arguments = (x.contiguous(), weight, bias, skip, snake, out, counts, slope, skip_stride)
        sizes = (rows, padded, length, into, width, taps, span, dilation, stride, rate, depthwise)
        grid = (cdiv(rows * length, tile.columns) * cdiv(width, tile.channels),)
        shape = (tile.columns, tile.channels, tile.depth)
        launch(conv.convolve, grid, *arguments, *sizes, *shape, num_warps=tile.warps, num_stages=tile.stages)
        return out
