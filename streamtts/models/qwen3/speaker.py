"""The speaker encoder: log-mel frames, through an ECAPA-TDNN, to one vector of the talker's width.

Signals are [time, channels]. They are padded, and a `length` says how much of one is real.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.layers.weights import Weights
from streamtts.ops.clips import RunClip, as_is

SAMPLE_RATE, WINDOW, HOP, MELS = 24000, 1024, 256, 128
DILATIONS, GROUPS = (2, 3, 4), 8


class SpeakerEncoder:
    def __init__(self, weights: Weights, width: int) -> None:
        # The windowed Fourier transform as a matrix, since cuFFT would make a plan for each length of clip.
        fourier = torch.view_as_real(torch.fft.rfft(torch.hann_window(WINDOW, dtype=torch.float64).diag()))
        self.fourier, self.filters = fourier.flatten(1).float().to(weights.device), mel_filters().to(weights.device)
        (channels,), (narrow,) = weights.shape("blocks.0.conv.bias", 512), weights.shape("asp.tdnn.conv.bias", 128)
        joined = len(DILATIONS) * channels
        self.first = CentredConv(weights.under("blocks.0.conv."), channels, MELS, 5, 1)
        self.blocks = [Block(weights.under(f"blocks.{i}."), channels, d) for i, d in enumerate(DILATIONS, 1)]
        self.join = _pointwise(weights.under("mfa.conv."), joined, joined)
        self.attention_in = _pointwise(weights.under("asp.tdnn.conv."), narrow, 3 * joined)
        self.attention_out = _pointwise(weights.under("asp.conv."), joined, narrow)
        self.last = _pointwise(weights.under("fc."), width, 2 * joined)

    def __call__(self, samples: Tensor, run: RunClip = as_is) -> Tensor:
        return run(self.of_padded, samples, HOP)

    def of_padded(self, samples: Tensor, length: Tensor) -> Tensor:
        times, frames = torch.arange(len(samples) // HOP, device=samples.device)[:, None], length // HOP
        places = times * HOP + torch.arange(WINDOW, device=samples.device) - (WINDOW - HOP) // 2
        power = (_reflected(samples, places, length) @ self.fourier).square().unflatten(1, (-1, 2)).sum(2)
        x = self.first(F.linear((power + 1e-9).sqrt(), self.filters).clamp_min(1e-5).log(), frames).relu()
        evenly = (times < frames) / frames
        x = self.join(torch.cat([x := block(x, frames, evenly) for block in self.blocks], 1)).relu()
        context = torch.cat([x, _moments(x, evenly).expand(len(x), -1)], 1)
        scores = self.attention_out(self.attention_in(context).relu().tanh())
        return self.last(_moments(x, scores.masked_fill(times >= frames, -torch.inf).softmax(0)))


class Block:
    """Res2Net between two pointwise layers, and then a gate for each channel."""

    def __init__(self, weights: Weights, channels: int, dilation: int) -> None:
        group, (narrow,) = channels // GROUPS, weights.shape("se_block.conv1.bias", 128)
        self.first, self.last = (_pointwise(weights.under(f"tdnn{i}.conv."), channels, channels) for i in (1, 2))
        self.convs = [
            CentredConv(weights.under(f"res2net_block.blocks.{i}.conv."), group, group, 3, dilation)
            for i in range(GROUPS - 1)
        ]
        self.gate_in = _pointwise(weights.under("se_block.conv1."), narrow, channels)
        self.gate_out = _pointwise(weights.under("se_block.conv2."), channels, narrow)

    def __call__(self, x: Tensor, length: Tensor, evenly: Tensor) -> Tensor:
        """`evenly` [time, 1] weighs the real columns, for their mean."""
        groups = list(self.first(x).relu().chunk(GROUPS, 1))
        for i, conv in enumerate(self.convs, 1):
            groups[i] = conv(groups[i] if i == 1 else groups[i] + groups[i - 1], length).relu()
        y = self.last(torch.cat(groups, 1)).relu()
        return x + y * self.gate_out(self.gate_in((y * evenly).sum(0)).relu()).sigmoid()


class CentredConv:
    def __init__(self, weights: Weights, out: int, into: int, taps: int, dilation: int) -> None:
        self.weight = weights.take("weight", out, into, taps).transpose(1, 2).flatten(1)
        self.bias = weights.take("bias", out)
        self.offsets = (torch.arange(taps, device=weights.device) - taps // 2) * dilation

    def __call__(self, x: Tensor, length: Tensor) -> Tensor:
        places = torch.arange(len(x), device=x.device)[:, None] + self.offsets
        return F.linear(_reflected(x, places, length).flatten(1), self.weight, self.bias)


def mel_filters() -> Tensor:
    """[MELS, bins]: triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mels), then not."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / growth, MELS + 2)
    edges_hz = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * growth))
    bins_hz = np.fft.rfftfreq(WINDOW, 1 / SAMPLE_RATE)
    triangles = [
        np.interp(bins_hz, (low, peak, high), (0, 2 / (high - low), 0))
        for low, peak, high in zip(edges_hz, edges_hz[1:], edges_hz[2:])
    ]
    return torch.tensor(np.array(triangles), dtype=torch.float32)


def _pointwise(weights: Weights, out: int, into: int) -> Callable[[Tensor], Tensor]:
    return partial(F.linear, weight=weights.take("weight", out, into, 1)[..., 0], bias=weights.take("bias", out))


def _reflected(x: Tensor, places: Tensor, length: Tensor) -> Tensor:
    """x[places], as if the real part were padded by reflection at both ends."""
    return x[places.abs().minimum(2 * (length - 1) - places).clamp_min(0)]


def _moments(x: Tensor, shares: Tensor) -> Tensor:
    """The weighted mean of each channel over time, and after those, its deviation."""
    mean = (shares * x).sum(0)
    return torch.cat([mean, (shares * (x - mean).square()).sum(0).clamp_min(1e-12).sqrt()])
