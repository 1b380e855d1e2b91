"""The codecs' operations, on Triton kernels. Tile sizes were chosen on an H100."""

from torch import Tensor
from triton import cdiv, next_power_of_2

from streamtts.accel.kernels import conv
from streamtts.accel.launch import launch
from streamtts.accel.plain import Activation, Clock, Ops


def _dense_rows(x: Tensor) -> Tensor:
    return x if x[0].is_contiguous() else x.contiguous()


class FusedConvOps(Ops):
    def window(self, x: Tensor, activation: Activation, tails: Tensor | None, clock: Clock, lag: int) -> Tensor:
        if activation is None and tails is None:
            return x
        x, (rows, length, width) = _dense_rows(x), x.shape
        history, rate = 0 if tails is None else tails.shape[1], length // clock.frames
        alpha, slope = (activation, 1.0) if isinstance(activation, Tensor) else (None, activation or 1.0)
        out, channels = x.new_empty(rows, history + length, width), 32 if width % 64 else 64
        grid = (cdiv(width, channels), cdiv(history + length, 4096 // channels), rows)
        sizes = (x.stride(0), length, history, width, rate, lag, 4096 // channels, channels)
        launch(conv.window, grid, x, alpha, tails, out, *clock[:4], slope, *sizes)
        if tails is not None:
            spread = (cdiv(history * width, 2048), rows)
            launch(conv.keep_tail, spread, out, tails, clock.slots, clock.counts, length, history, width, rate, 2048)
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
        if clock is None or then is not None:
            return super().convolve(x, weight, bias, dilation, skip, clock, stride, then)
        (rows, padded, into), (width, taps, _) = x.shape, weight.shape
        length, depthwise = padded - (taps - 1) * dilation, weight.shape[2] != into
        out, skip = x.new_empty(rows, length, width), None if skip is None else _dense_rows(skip)
        # Large tiles only where there are enough of them to fill the GPU.
        large = rows * length * width >= 128 * 128 * 128 and not depthwise
        columns, channels = (128, min(128, max(32, next_power_of_2(width)))) if large else (64, 32)
        depth = 32 if into % 64 or x.itemsize > 2 else 64
        arguments = (x.contiguous(), weight, bias, skip, out, clock.counts, 0 if skip is None else skip.stride(0))
        sizes = (rows, length, into, width, taps, dilation, length // clock.frames, depthwise, columns, channels, depth)
        grid = (cdiv(rows * length, columns) * cdiv(width, channels),)
        launch(
            conv.convolve, grid, *arguments, *sizes, num_warps=8 if channels == 128 else 4, num_stages=3 if large else 4
        )
        return out
