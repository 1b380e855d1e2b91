"""The codecs' operations, on Triton kernels. Tile sizes were chosen on an H200, by timing single layers."""

from functools import partial
from math import gcd
from typing import NamedTuple

from torch import Tensor
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

from streamtts.ops.reference import Activation, Clock, Ops, Pointwise
from streamtts.ops.triton.kernels import conv
from streamtts.ops.triton.launch import copies_tiles, launch


def _dense_rows(x: Tensor) -> Tensor:
    return x if x[0].is_contiguous() else x.contiguous()


def unpack(activation: Activation) -> tuple[Tensor | None, float]:
    return (activation, 1.0) if isinstance(activation, Tensor) else (None, activation or 1.0)


class Tile(NamedTuple):
    columns: int
    channels: int
    depth: int
    warps: int
    stages: int
    is_copied: bool = False  # by the tile copier


def pick_tile(x: Tensor, weight: Tensor, dilation: int, stride: int) -> Tile:
    (rows, padded, into), (width, taps, span) = x.shape, weight.shape
    if span != into:  # depthwise
        return Tile(128, 32, 32, 4, 1) if width % 64 else Tile(64, 64, 32, 4, 1)
    columns, span = rows * (padded - (taps - 1) * dilation) // stride, span * taps if dilation == 1 else span
    is_few = columns * width < 128 * 64 * 128  # too few large tiles to fill the GPU
    if x.itemsize > 2:
        return Tile(64, 32, 64, 4, 3) if is_few else Tile(128, 64, 32, 4, 3)
    if is_few:  # a program's time goes by the length of its loop
        if copies_tiles(x) and stride == 1 and into % 64 == 0 and width >= 64 and columns * width >= 64 * 64 * 48:
            return Tile(64, 64, 64, 4, 6, True)
        is_thin = columns <= 32 and span >= 512
        return Tile(16, 32, 256, 4, 4) if is_thin else Tile(64, 32, max(32, gcd(span, 128)), 4, 4)
    if width <= 32:
        return Tile(128, 16 if width <= 16 else 32, 32, 4, 4)
    # Small enough that an SM holds several, so that one's activation overlaps another's products.
    if copies_tiles(x) and stride == 1 and into % 32 == 0:
        channels = 64 if width % 128 == 64 else 128
        return Tile(128, channels, 32, 4, 4, True) if into % 64 else Tile(128, channels, 64, 4, 3, True)
    return Tile(128, 64, 64, 4, 3) if span % 64 == 0 and width % 64 == 0 else Tile(128, 128, 32, 4, 4)


def _convolve(
    tile: Tile,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dilation: int,
    stride: int,
    clock: Clock | None,
    activation: Activation = None,
    mix: Tensor | None = None,
    mix_bias: Tensor | None = None,
    skip: Tensor | None = None,
) -> Tensor:
    """The last arguments are what follows the convolution, in order. `mix` is a pointwise one."""
    (rows, padded, into), (width, taps, span) = x.shape, weight.shape
    length = pitch = (padded - (taps - 1) * dilation - 1) // stride + 1
    x, is_depthwise, copiers = x.contiguous(), span != into, [None, None]
    if is_depthwise:  # read tap by tap, which is how `Conv` stores it
        weight = weight.transpose(0, 1)
    elif tile.is_copied:
        blocks = ((x.view(-1, into), tile.columns), (weight.reshape(width, -1), tile.channels))
        copiers = [TensorDescriptor.from_tensor(matrix, [size, tile.depth]) for matrix, size in blocks]
        pitch = padded if length % tile.columns else length
    elif dilation == 1:  # the taps lie side by side, so they are read as one
        taps, span = 1, taps * span
    out, skip = x.new_empty(rows, length, width), None if skip is None else _dense_rows(skip)
    counts, rate = (None, 0) if clock is None else (clock.counts, length // clock.frames)
    (snake, slope), skip_stride = unpack(activation), 0 if skip is None or rows == 1 else skip.stride(0)
    arguments = (x, weight.contiguous(), *copiers, bias, snake, mix, mix_bias, skip, out, counts, slope, skip_stride)
    sizes = (rows, padded, pitch, length, into, width, taps, span, dilation, stride, rate, taps if is_depthwise else 0)
    grid = (cdiv(rows * pitch, tile.columns) * cdiv(width, tile.channels),)
    shape = (tile.columns, tile.channels, tile.depth)
    launch(conv.convolve, grid, *arguments, *sizes, *shape, num_warps=tile.warps, num_stages=tile.stages)
    return out


class FusedConvOps(Ops):
    def window(self, x: Tensor, activation: Activation, tails: Tensor | None, clock: Clock, lag: int) -> Tensor:
        if activation is None and tails is None:
            return x
        x, (rows, length, width) = _dense_rows(x), x.shape
        history, rate = 0 if tails is None else tails.shape[1], length // clock.frames
        snake, slope = unpack(activation)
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
        (rows, columns, width), (snake, slope) = x.shape, unpack(activation)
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
        then: Pointwise | None = None,
    ) -> Tensor:
        tile = pick_tile(x, weight, dilation, stride)
        first = partial(_convolve, tile, x, weight, bias, dilation, stride, clock)
        if then is None:
            return first(skip=skip)
        # A tile that has all of its columns' channels goes on to the pointwise layer, which saves two passes.
        if len(weight) == weight.shape[2] <= tile.channels and x.itemsize == 2:
            return first(*then, skip)
        return self.convolve(first(then.activation), then.weight, then.bias, 1, skip, clock)
