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

from streamtts.accel.plain import Activation, Clock, Ops, activate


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

    def holding(self, values: Tensor) -> "Signal":
        """The result of work that treats each column alone."""
        return replace(self, values=values)

    def with_history(self, ops: Ops, owner: Hashable, history: int, activation: Activation = None) -> Tensor:
        """The activated values after the `history` columns before them, with zeros outside the stream.

        An owner calls this once for each chunk.
        """
        if self.chunk is None:
            return F.pad(activate(self.values, activation), (0, 0, history, 0))
        state = self.chunk.state
        if history and owner not in state.tails:
            state.tails[owner] = self.values.new_zeros(state.slots, history, self.values.shape[2])
        return ops.window(self.values, activation, state.tails.get(owner), self.chunk.clock, self.lag)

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

    It is causal, or else padded evenly on both sides.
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
        self.weight = weight.transpose(1, 2).contiguous()
        self.history = (weight.shape[2] - 1) * dilation
        self.lookahead = 0 if causal else self.history // 2

    def __call__(self, x: Signal, skip: Signal | None = None) -> Signal:
        """`skip` is added to the result: the residual of a block that this layer ends."""
        if x.chunk is None:
            padding = (0, 0, self.history - self.lookahead, self.lookahead)
            window, lag, clock = F.pad(activate(x.values, self.activation), padding), 0, None
        else:
            window = x.with_history(self.ops, self, self.history, self.activation)
            lag, clock = x.lag + self.lookahead, x.chunk.clock
        residual = None if skip is None else skip.delayed(self.ops, (self, "skip"), lag)
        return Signal(self.ops.convolve(window, self.weight, self.bias, self.dilation, residual, clock), x.chunk, lag)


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
        self, weight: Tensor, bias: Tensor, *, stride: int, padding: tuple[int, int], activation: Activation = None
    ) -> None:
        self.weight, self.bias, self.stride, self.padding, self.activation = weight, bias, stride, padding, activation

    def __call__(self, x: Signal) -> Signal:
        padded = F.pad(activate(x.values, self.activation).transpose(1, 2), self.padding)
        return Signal(F.conv1d(padded, self.weight, self.bias, self.stride).transpose(1, 2))


class Residual:
    """x + last(...first(x))."""

    def __init__(self, *convs: Conv) -> None:
        self.convs = convs

    def __call__(self, x: Signal) -> Signal:
        y = x
        for conv in self.convs[:-1]:
            y = conv(y)
        return self.convs[-1](y, skip=x)
