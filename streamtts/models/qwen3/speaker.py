"""The speaker encoder: log-mel frames, through an ECAPA-TDNN, to one vector of the talker's width."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.layers.weights import Weights

SAMPLE_RATE, WINDOW, HOP, MELS = 24000, 1024, 256, 128
DILATIONS, GROUPS = (2, 3, 4), 8


class SpeakerEncoder:
    """A whole clip [time] to a vector [width]. Signals are [channels, time]."""

    def __init__(self, weights: Weights, width: int) -> None:
        self.window, self.filters = torch.hann_window(WINDOW).to(weights.device), mel_filters().to(weights.device)
        (channels,), (narrow,) = weights.shape("blocks.0.conv.bias", 512), weights.shape("asp.tdnn.conv.bias", 128)
        joined = len(DILATIONS) * channels
        self.first = CentredConv(weights.under("blocks.0.conv."), channels, MELS, 5)
        self.blocks = [Block(weights.under(f"blocks.{i}."), channels, d) for i, d in enumerate(DILATIONS, 1)]
        self.join = CentredConv(weights.under("mfa.conv."), joined, joined)
        self.attention_in = CentredConv(weights.under("asp.tdnn.conv."), narrow, 3 * joined)
        self.attention_out = CentredConv(weights.under("asp.conv."), joined, narrow)
        self.last = CentredConv(weights.under("fc."), width, 2 * joined)

    def __call__(self, samples: Tensor) -> Tensor:
        padded = F.pad(samples[None], ((WINDOW - HOP) // 2,) * 2, "reflect")[0]
        spectrum = torch.stft(padded, WINDOW, HOP, window=self.window, center=False, return_complex=True)
        magnitudes = (spectrum.real.square() + spectrum.imag.square() + 1e-9).sqrt()
        x = self.first((self.filters @ magnitudes).clamp_min(1e-5).log()).relu()
        x = self.join(torch.cat([x := block(x) for block in self.blocks])).relu()
        overall = _moments(x, 1 / x.shape[1]).expand(-1, x.shape[1])
        attention = self.attention_out(self.attention_in(torch.cat([x, overall])).relu().tanh()).softmax(1)
        return self.last(_moments(x, attention))[:, 0]


class Block:
    """Res2Net between two pointwise layers, and then a gate for each channel."""

    def __init__(self, weights: Weights, channels: int, dilation: int) -> None:
        group, (narrow,) = channels // GROUPS, weights.shape("se_block.conv1.bias", 128)
        self.first, self.last = (CentredConv(weights.under(f"tdnn{i}.conv."), channels, channels) for i in (1, 2))
        self.convs = [
            CentredConv(weights.under(f"res2net_block.blocks.{i}.conv."), group, group, 3, dilation)
            for i in range(GROUPS - 1)
        ]
        self.gate_in = CentredConv(weights.under("se_block.conv1."), narrow, channels)
        self.gate_out = CentredConv(weights.under("se_block.conv2."), channels, narrow)

    def __call__(self, x: Tensor) -> Tensor:
        groups = list(self.first(x).relu().chunk(GROUPS))
        for i, conv in enumerate(self.convs, 1):
            groups[i] = conv(groups[i] if i == 1 else groups[i] + groups[i - 1]).relu()
        y = self.last(torch.cat(groups)).relu()
        return x + y * self.gate_out(self.gate_in(y.mean(1, keepdim=True)).relu()).sigmoid()


class CentredConv:
    """Pads by reflection."""

    def __init__(self, weights: Weights, out: int, into: int, taps: int = 1, dilation: int = 1) -> None:
        self.weight, self.bias = weights.take("weight", out, into, taps), weights.take("bias", out)
        self.dilation, self.side = dilation, taps // 2 * dilation

    def __call__(self, x: Tensor) -> Tensor:
        return F.conv1d(F.pad(x, (self.side, self.side), "reflect"), self.weight, self.bias, dilation=self.dilation)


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


def _moments(x: Tensor, shares: Tensor | float) -> Tensor:
    """The weighted mean of each channel over time, and under those, its deviation."""
    mean = (shares * x).sum(1, keepdim=True)
    return torch.cat([mean, (shares * (x - mean).square()).sum(1, keepdim=True).clamp_min(1e-12).sqrt()])
