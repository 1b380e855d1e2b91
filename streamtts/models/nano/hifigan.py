"""nano's codec: residual codes to latents, then a HiFi-GAN decoder. It has no encoder."""

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.family import Codec
from streamtts.models.layers.conv import Chunk, Conv, Residual, Signal, Upsample
from streamtts.models.layers.transformer import Linear
from streamtts.models.layers.weights import Weights

LATENT_WIDTH, LATENTS_PER_FRAME = 192, 4
UPSAMPLES = ((256, 8), (128, 8), (64, 4))  # channels in, stride
BRANCHES = ((3, (1, 2)), (5, (2, 6)), (7, (3, 12)))  # taps, dilations


class HifiGan(Codec):
    samples_per_frame = 1024
    frame_shape = (8,)

    def __init__(self, weights: Weights) -> None:
        self.ops = weights.ops
        self.codebooks = weights.take("codebooks", 8, 1024, 64).flatten(0, 1)
        self.offsets = torch.arange(8, device=weights.device) * 1024
        self.project = Linear(weights.under("project."), LATENTS_PER_FRAME * LATENT_WIDTH, 64)
        take = weights.under("decoder.").take

        def conv(name: str, out: int, into: int, taps: int, dilation: int = 1, slope: float | None = 0.1) -> Conv:
            bias = take(f"{name}.bias", out) if out > 1 else None
            weight = take(f"{name}.weight", out, into, taps)
            return Conv(self.ops, weight, bias, causal=False, dilation=dilation, activation=slope)

        self.first = conv("conv_pre", 256, LATENT_WIDTH, 7, slope=None)
        self.stages = []
        for stage, (into, stride) in enumerate(UPSAMPLES):
            out = into // 2
            weight, bias = take(f"ups.{stage}.weight", into, out, 2 * stride), take(f"ups.{stage}.bias", out)
            branches = [
                [Residual(conv(f"resblocks.{block}.convs.{i}", out, out, taps, d)) for i, d in enumerate(dilations)]
                for block, (taps, dilations) in enumerate(BRANCHES, stage * len(BRANCHES))
            ]
            upsample = Upsample(self.ops, weight, bias, stride=stride, crop=stride // 2, activation=0.1)
            self.stages.append((upsample, branches))
        self.last = conv("conv_post", 1, 32, 7, slope=0.01)

    def decode(self, frames: Tensor, chunk: Chunk | None = None) -> Signal:
        latents = self.project(F.embedding(frames + self.offsets, self.codebooks).sum(2))
        x = self.first(Signal(latents.view(len(frames), -1, LATENT_WIDTH), chunk))
        for upsample, branches in self.stages:
            x = upsample(x)
            *narrow, widest = (second(first(x)) for first, second in branches)
            total = sum((y.delayed(self.ops, (upsample, i), widest.lag) for i, y in enumerate(narrow)), widest.values)
            x = widest.holding(total / len(branches))
        x = self.last(x)
        return x.holding(x.values.tanh())
