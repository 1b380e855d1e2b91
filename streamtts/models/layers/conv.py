"""Convolutions that stream exactly, many streams to a batch. Signals are channels-last.

Every layer keeps the tail of its input for each stream. One that looks ahead gives its output late instead, and
the signal carries that `lag`; feeding filler frames after a stream's end brings the rest out. With no chunk, the
same layers take whole clips and have no lag.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.ops.reference import Activation, Clock, Ops, Pointwise


@dataclass
class StreamState:
    """The tails [slots, history, channels] of each layer, made on first use. A slot never needs clearing."""

    slots: int
    tails: dict[Hashable, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Chunk:
    state: StreamState
    clock: Clock


@dataclass(frozen=True)
class Signal:
    values: Tensor  # [rows, time, channels]; columns past a row's count are undefined, and may be NaN
    chunk: Chunk | None = None
    lag: int = 0  # in columns
    # Of a whole clip that was padded to a bucket: how many columns are real. Convolutions read the rest as zeros.
    length: Tensor | None = None

    def holding(self, values: Tensor) -> "Signal":
        """The result of work that treats each column alone."""
        return replace(self, values=values)

    def with_history(self, ops: Ops, owner: Hashable, history: int, activation: Activation = None) -> Tensor:
        """The activated values after the `history` columns before them, with zeros outside the stream.

        An owner calls this once for each chunk.
        """
        if self.chunk is None:
            return ops.pad(self.values, activation, (history, 0), None)
        state = self.chunk.state
        if history and owner not in state.tails:
            state.tails[owner] = self.values.new_zeros(state.slots, history, self.values.shape[2])
        return ops.window(self.values, activation, state.tails.get(owner), self.chunk.clock, self.lag)

    def real(self) -> Tensor:
        """Bool [time]: which columns of a padded clip are its own."""
        assert self.length is not None
        return torch.arange(self.values.shape[1], device=self.values.device) < self.length

    def delayed(self, ops: Ops, owner: Hashable, lag: int) -> Tensor:
        """The values, lined up with a signal that has a greater lag."""
        if lag == self.lag:
            return self.values
        return self.with_history(ops, owner, lag - self.lag)[:, : self.values.shape[1]]


def snake(alpha: Tensor, beta: Tensor | None = None) -> Activation:
    """x + sin²(alpha x) / beta for each channel. In the usual Snake, beta is alpha."""
    wide = torch.promote_types(alpha.dtype, torch.float32)
    return torch.stack([alpha.flatten().to(wide), (alpha if beta is None else beta).flatten().to(wide) + 1e-9])


class Conv:
    """An activation, then a stride-1 convolution by weight [out, in, taps], or depthwise by [channels, 1, taps].

    It is causal, or else padded evenly on both sides. A reference encoder's may have its channels in groups.
    """

    def __init__(
        self,
        ops: Ops,
        weight: Tensor,
        bias: Tensor | None,
        *,
        causal: bool,
        dilation: int = 1,
        activation: Activation = None,
    ) -> None:
        self.ops, self.bias, self.dilation, self.activation = ops, bias, dilation, activation
        self.weight = ops.pack_filters(weight.transpose(1, 2).contiguous())
        if weight.shape[1] == 1:  # the same shape, but stored tap by tap, as a depthwise kernel reads it
            self.weight = self.weight.transpose(0, 1).contiguous().transpose(0, 1)
        self.then: Pointwise | None = None
        self.history = (weight.shape[2] - 1) * dilation
        self.lookahead = 0 if causal else self.history // 2

    def __call__(self, x: Signal, skip: Signal | None = None) -> Signal:
        """`skip` is added to the result: the residual of a block that this layer ends."""
        if x.chunk is None:
            padding, length = (self.history - self.lookahead, self.lookahead), x.length if self.lookahead else None
            window, lag, clock = self.ops.pad(x.values, self.activation, padding, length), 0, None
        else:
            window = x.with_history(self.ops, self, self.history, self.activation)
            lag, clock = x.lag + self.lookahead, x.chunk.clock
        residual = None if skip is None else skip.delayed(self.ops, (self, "skip"), lag)
        values = self.ops.convolve(window, self.weight, self.bias, self.dilation, residual, clock, then=self.then)
        return Signal(values, x.chunk, lag, x.length)


class Upsample:
    """An activation, then a transposed convolution by weight [in, out, a multiple of stride].

    Of the full output it keeps `stride` columns for each input, after dropping `crop` on the left (0 is causal).
    """

    def __init__(
        self, ops: Ops, weight: Tensor, bias: Tensor, *, stride: int, crop: int = 0, activation: Activation = None
    ) -> None:
        self.stride, self.crop = stride, crop
        # It equals a short causal convolution that has a set of output channels for each phase of the stride.
        phases = weight.unflatten(2, (-1, stride)).flip(2).permute(3, 1, 0, 2).flatten(0, 1)
        self.conv = Conv(ops, phases, bias.repeat(stride), causal=True, activation=activation)

    def __call__(self, x: Signal) -> Signal:
        rows, length, _ = x.values.shape
        if x.chunk is not None:
            values = self.conv(x).values.reshape(rows, length * self.stride, -1)
            return Signal(values, x.chunk, x.lag * self.stride + self.crop)
        values = self.conv(Signal(F.pad(x.values, (0, 0, 0, 1)))).values.reshape(rows, (length + 1) * self.stride, -1)
        return Signal(values[:, self.crop : self.crop + length * self.stride])


class Downsample:
    """An activation, then a strided convolution of whole clips, for reference encoders."""

    def __init__(
        self,
        ops: Ops,
        weight: Tensor,
        bias: Tensor | None,
        *,
        stride: int,
        padding: tuple[int, int],
        activation: Activation = None,
    ) -> None:
        self.ops, self.bias, self.stride, self.padding, self.activation = ops, bias, stride, padding, activation
        self.weight = ops.pack_filters(weight.transpose(1, 2).contiguous())

    def __call__(self, x: Signal) -> Signal:
        padded = self.ops.pad(x.values, self.activation, self.padding, x.length if self.padding[1] else None)
        values = self.ops.convolve(padded, self.weight, self.bias, 1, None, None, self.stride)
        gained = sum(self.padding) - self.weight.shape[-2] + self.stride
        return Signal(values, length=None if x.length is None else (x.length + gained) // self.stride)


class Residual:
    """x + pointwise(conv(x)). A pointwise layer needs no window, so the two run as one operation."""

    def __init__(self, conv: Conv, pointwise: Conv | None = None) -> None:
        self.conv = conv
        if pointwise:
            conv.then = Pointwise(pointwise.activation, pointwise.weight, pointwise.bias)

    def __call__(self, x: Signal) -> Signal:
        return self.conv(x, skip=x)
