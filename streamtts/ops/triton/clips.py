"""A reference encoder's operations, on one whole clip in float32. Tile sizes were chosen on an H100."""

import torch
from torch import Tensor
from triton import cdiv

from streamtts.ops.reference import Activation, Clock, Pointwise
from streamtts.ops.triton.conv import FusedConvOps, unpack
from streamtts.ops.triton.kernels.clips import REMAINDER_GAIN, convolve_clip
from streamtts.ops.triton.launch import launch

COLUMNS = 64


def _convolve(
    x: Tensor,
    halves: Tensor,
    bias: Tensor | None,
    dilation: int,
    stride: int,
    activation: Activation,
    skip: Tensor | None,
) -> Tensor:
    (padded, into), (width, taps, span) = x.squeeze(0).shape, halves.shape[1:]
    groups, length = into // span, (padded - (taps - 1) * dilation - 1) // stride + 1
    if dilation == groups == 1:  # the taps lie side by side, so they are read as one
        taps, span = 1, taps * span
    # Narrow tiles give a small layer enough programs. Shallow ones let an SM hold more of a large layer's.
    tiles = length * width // 64**2
    channels, depth = (32, 64) if tiles < 66 else (64, 64) if tiles < 600 else (64, 32)
    out, (snake, slope) = x.new_empty(1, length, width), unpack(activation)
    arguments = (x.contiguous(), *halves, bias, snake, None if skip is None else skip.contiguous(), out, slope)
    sizes = (length, into, width, width // groups, taps, span, dilation, stride, COLUMNS, channels, depth)
    launch(convolve_clip, (cdiv(length, COLUMNS) * cdiv(width // groups, channels), groups), *arguments, *sizes)
    return out


class FusedClipOps(FusedConvOps):
    """Quicker than the decoders' float32, but without its range, which a decoder that overflows depends on."""

    def pack_filters(self, weight: Tensor) -> Tensor:
        """Gives float16 [2, out, taps, in], unless each filter reads one channel."""
        if weight.shape[2] == 1:
            return weight
        nearest = weight.half()
        return torch.stack([nearest, ((weight - nearest) * REMAINDER_GAIN.value).half()])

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
        if weight.dim() == 3:
            return super().convolve(x, weight, bias, dilation, skip, clock, stride, then)
        if then is None:
            return _convolve(x, weight, bias, dilation, stride, None, skip)
        x = _convolve(x, weight, bias, dilation, stride, then.activation, None)
        return self.convolve(x, then.weight, then.bias, 1, skip, clock)
