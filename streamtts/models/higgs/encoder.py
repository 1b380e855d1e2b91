"""A reference clip to codes: DAC's acoustic features beside HuBERT's semantic ones, through the residual quantiser."""

import math
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.higgs import dac
from streamtts.models.higgs.hubert import FIELD, HOP, Hubert
from streamtts.models.layers.conv import Conv, Downsample, Signal
from streamtts.models.layers.weights import Weights

# The filter that takes 24 kHz to HuBERT's 16 kHz. A better one would give other codes than the model was trained on.
ZERO_CROSSINGS = 6
CUTOFF = 0.99 * 2 / 3  # as a share of the input's Nyquist frequency
REACH = math.ceil(ZERO_CROSSINGS / CUTOFF)  # in input samples

MARGIN = 160  # zeros on each side of HuBERT's input

Count = TypeVar("Count", int, Tensor)


def frame_count(samples: Count) -> Count:
    """One frame for every two of HuBERT's positions."""
    return ((_resampled(samples) + 2 * MARGIN - FIELD) // HOP + 2) // 2


def _resampled(samples: Count) -> Count:
    return (2 * samples + 2) // 3


class Resampler:
    """Two samples for every three, by a Hann-windowed sinc."""

    def __init__(self, device: torch.device) -> None:
        taps = torch.arange(-REACH, REACH + 3, dtype=torch.float64)
        crossings = (torch.stack([taps, taps - 1.5]) * CUTOFF).clamp(-ZERO_CROSSINGS, ZERO_CROSSINGS)
        phases = CUTOFF * crossings.sinc() * (crossings * (math.pi / 2 / ZERO_CROSSINGS)).cos().square()
        self.phases = phases.T.to(device, torch.float32)

    def __call__(self, samples: Tensor) -> Tensor:
        windows = F.pad(samples, (REACH, REACH + 3)).unfold(0, len(self.phases), 3)
        return (windows.contiguous() @ self.phases).flatten()[: _resampled(len(samples))]


class Semantic:
    """Padded samples [time], of which `length` are real, to features [frames, width]."""

    def __init__(self, weights: Weights) -> None:
        self.resample, self.hubert = Resampler(weights.device), Hubert(weights.under("semantic_model."))
        self.ops, self.width = weights.ops, self.hubert.width
        convs, width = weights.under("encoder_semantic."), self.width

        def unbiased(part: Weights, name: str, taps: int) -> Conv:
            return Conv(self.ops, part.take(f"{name}.weight", width, width, taps), None, causal=False)

        self.first, self.blocks = unbiased(convs, "conv", 3), []
        for block in (convs.under(f"conv_blocks.{index}.") for index in range(2)):
            units = [
                (unbiased(unit, "conv1", 3), unbiased(unit, "conv2", 1))
                for unit in (block.under(f"res_units.{index}.") for index in range(2))
            ]
            self.blocks.append((units, dac.read_conv(block, "conv", width, width, 3)))

    def __call__(self, samples: Tensor, length: Tensor) -> Tensor:
        real = _resampled(length)
        padded = self.ops.pad(self.resample(samples)[None, :, None], None, (MARGIN, MARGIN), real)
        x = self.hubert(Signal(padded, length=real + 2 * MARGIN))
        x = self.first(Signal(x.values[:, ::2], length=frame_count(length)))
        for units, last in self.blocks:
            for wide, point in units:
                x = point(_elu(wide(_elu(x))), skip=x)
            x = last(x)
        return x.values[0]


def _elu(x: Signal) -> Signal:
    return x.holding(F.elu(x.values))


class Acoustic:
    """Likewise, but with a frame more of padding."""

    def __init__(self, weights: Weights) -> None:
        width = weights.shape("conv1.weight", 64, 1, 7)[0]
        self.layers: list[dac.Layer] = [dac.read_conv(weights, "conv1", width, 1, 7)]
        for index, stride in enumerate(dac.STRIDES):
            block, into, width = weights.under(f"block.{index}."), width, width * 2
            weight, bias = dac.affine(block, "conv1", width, into, 2 * stride)
            alpha, side = dac.read_snake(block, "snake1", into), math.ceil(stride / 2)
            self.layers += dac.residual_units(block, into)
            down = Downsample(weights.ops, weight, bias, stride=stride, padding=(side, side), activation=alpha)
            self.layers.append(down)
        self.width = weights.shape("conv2.weight", 256, 2048, 3)[0]
        self.layers.append(dac.read_conv(weights, "conv2", self.width, width, 3, after="snake1"))

    def __call__(self, samples: Tensor, length: Tensor) -> Tensor:
        frames, half = length, dac.Dac.samples_per_frame // 2
        for stride in dac.STRIDES:
            frames = (frames + stride % 2) // stride
        # It comes out level with the semantic features or one frame short, and only then gets zeros on each side.
        side = (frames != frame_count(length)).int() * half
        places = torch.arange(len(samples) + 2 * half, device=samples.device) + (half - side)
        x = Signal(F.pad(samples, (half, 2 * half))[places][None, :, None], length=length + 2 * side)
        for layer in self.layers:
            x = layer(x)
        return x.values[0]


class Encoder:
    """It takes whole frames. HuBERT hears the whole clip at once, so padding past `length` is masked throughout."""

    def __init__(self, weights: Weights, codebooks: list[dac.Codebook]) -> None:
        weights = weights.for_clips()
        self.semantic, self.acoustic = Semantic(weights), Acoustic(weights.under("acoustic_encoder."))
        width = self.acoustic.width + self.semantic.width
        self.mix, self.codebooks = dac.affine(weights, "fc", width, width), codebooks

    def features(self, samples: Tensor, length: Tensor) -> Tensor:
        return F.linear(torch.cat([self.acoustic(samples, length)[:-1], self.semantic(samples, length)], 1), *self.mix)

    def __call__(self, samples: Tensor, length: Tensor) -> Tensor:
        """Samples [time] at 24 kHz to codes [frames, 8]."""
        residual, codes = self.features(samples, length), []
        for book in self.codebooks:
            codes.append(torch.cdist(F.linear(residual, *book.project_in), book.entries).argmin(1))
            residual = residual - F.linear(book.entries[codes[-1]], *book.project_out)
        return torch.stack(codes, 1)
