"""A reference clip to codes: DAC's acoustic features beside HuBERT's semantic ones, through the residual quantiser."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.accel.plain import Ops
from streamtts.layers.conv import Downsample, Signal
from streamtts.layers.weights import Weights
from streamtts.models.higgs import dac
from streamtts.models.higgs.hubert import Hubert

# The filter that takes 24 kHz to HuBERT's 16 kHz. A better one would give other codes than the model was trained on.
ZERO_CROSSINGS = 6
CUTOFF = 0.99 * 2 / 3  # as a share of the input's Nyquist frequency
REACH = math.ceil(ZERO_CROSSINGS / CUTOFF)  # in input samples


def resample(samples: Tensor) -> Tensor:
    """Two samples for every three, by a Hann-windowed sinc."""
    taps = torch.arange(-REACH, REACH + 3, dtype=torch.float64)
    crossings = (torch.stack([taps, taps - 1.5]) * CUTOFF).clamp(-ZERO_CROSSINGS, ZERO_CROSSINGS)
    phases = CUTOFF * crossings.sinc() * (crossings * (math.pi / 2 / ZERO_CROSSINGS)).cos().square()
    windows = F.pad(samples, (REACH, REACH + 3)).unfold(0, len(taps), 3)
    return (windows @ phases.T.to(samples)).flatten()[: math.ceil(len(samples) * 2 / 3)]


class Semantic:
    """Samples [time] to features [frames, width]."""

    def __init__(self, weights: Weights) -> None:
        self.hubert = Hubert(weights.under("semantic_model."))
        self.width = width = self.hubert.width
        convs = weights.under("encoder_semantic.")
        self.first = convs.take("conv.weight", width, width, 3)
        self.blocks = []
        for block in (convs.under(f"conv_blocks.{index}.") for index in range(2)):
            units = [
                (unit.take("conv1.weight", width, width, 3), unit.take("conv2.weight", width, width, 1))
                for unit in (block.under(f"res_units.{index}.") for index in range(2))
            ]
            self.blocks.append((units, dac.affine(block, "conv", width, width, 3)))

    def __call__(self, samples: Tensor) -> Tensor:
        x = self.hubert(F.pad(resample(samples), (160, 160)))[0, ::2].T
        x = F.conv1d(x, self.first, padding=1)
        for units, last in self.blocks:
            for wide, point in units:
                x = x + F.conv1d(F.elu(F.conv1d(F.elu(x), wide, padding=1)), point)
            x = F.conv1d(x, *last, padding=1)
        return x.T


class Acoustic:
    """Samples [time] to features [frames, width]."""

    def __init__(self, weights: Weights) -> None:
        width = weights.shape("conv1.weight", 64, 1, 7)[0]
        self.layers: list[dac.Layer] = [dac.read_conv(weights, "conv1", width, 1, 7)]
        for index, stride in enumerate(dac.STRIDES):
            block, into, width = weights.under(f"block.{index}."), width, width * 2
            weight, bias = dac.affine(block, "conv1", width, into, 2 * stride)
            alpha, side = dac.read_snake(block, "snake1", into), math.ceil(stride / 2)
            self.layers += dac.residual_units(block, into)
            self.layers.append(Downsample(weight, bias, stride=stride, padding=(side, side), activation=alpha))
        self.width = weights.shape("conv2.weight", 256, 2048, 3)[0]
        self.layers.append(dac.read_conv(weights, "conv2", self.width, width, 3, after="snake1"))

    def __call__(self, samples: Tensor, frames: int) -> Tensor:
        length = len(samples)
        for stride in dac.STRIDES:
            length = (length + stride % 2) // stride
        # It comes out level with the semantic features or one frame short, and only then is it padded.
        side = 0 if length == frames else dac.Dac.samples_per_frame // 2
        x = Signal(F.pad(samples, (side, side))[None, :, None])
        for layer in self.layers:
            x = layer(x)
        return x.values[0]


class Encoder:
    def __init__(self, weights: Weights, codebooks: list[dac.Codebook]) -> None:
        # Every clip has a length of its own, so kernels tuned for streaming have nothing to give.
        weights = replace(weights.under("", torch.float32), ops=Ops())
        self.semantic, self.acoustic = Semantic(weights), Acoustic(weights.under("acoustic_encoder."))
        width = self.acoustic.width + self.semantic.width
        self.mix, self.codebooks = dac.affine(weights, "fc", width, width), codebooks

    def features(self, samples: Tensor) -> Tensor:
        samples = F.pad(samples, (0, max(0, dac.SAMPLE_RATE - len(samples))))  # to a second, as sglang-omni does
        semantic = self.semantic(samples)
        return F.linear(torch.cat([self.acoustic(samples, len(semantic)), semantic], 1), *self.mix)

    def __call__(self, samples: Tensor) -> Tensor:
        """Samples [time] at 24 kHz to codes [frames, 8]."""
        residual, codes = self.features(samples), []
        for book in self.codebooks:
            codes.append(torch.cdist(F.linear(residual, *book.project_in), book.entries).argmin(1))
            residual = residual - F.linear(book.entries[codes[-1]], *book.project_out)
        return torch.stack(codes, 1)
