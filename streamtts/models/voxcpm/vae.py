"""The AudioVAE: causal convolutions from 16 kHz audio to latents, and from latents to 48 kHz audio."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from streamtts.models.family import Codec
from streamtts.models.layers.conv import Chunk, Conv, Downsample, Residual, Signal, Upsample, snake
from streamtts.models.layers.weights import Weights
from streamtts.models.voxcpm.config import CACHED_VOICES
from streamtts.ops.reference import Activation

Layer = Callable[[Signal], Signal]
TAPS, DILATIONS = 7, (1, 3, 9)


class Decoder(Codec):
    frame_dtype = torch.float32
    primed_voices = CACHED_VOICES

    def __init__(self, weights: Weights, config: dict[str, Any], patch_size: int) -> None:
        self.dtype, self.samples_per_frame = weights.dtype, patch_size * math.prod(config["decoder_rates"])
        latent, width, model = config["latent_dim"], config["decoder_dim"], weights.under("model.")
        self.frame_shape = (patch_size, latent)
        self.layers: list[Layer] = [_conv(model, "0", latent, 1, TAPS), _conv(model, "1", width, latent, 1)]
        for index, stride in enumerate(config["decoder_rates"], 2):
            block = model.under(f"{index}.block.")
            weight, bias = _normed(block, "1", width, width // 2, 2 * stride), block.take("1.bias", width // 2)
            self.layers += [
                _rate_conditioning(weights.under(f"sr_cond_model.{index}."), config, width),
                Upsample(weights.ops, weight, bias, stride=stride, activation=_snake(block, "0", width)),
                *_units(block, 2, width // 2),
            ]
            width //= 2
        end = 2 + len(config["decoder_rates"])
        self.layers.append(_conv(model, str(end + 1), 1, width, TAPS, activation=_snake(model, str(end), width)))
        weights.skip("sr_bin_boundaries")  # a copy of the config's

    def decode(self, frames: Tensor, chunk: Chunk | None = None) -> Signal:
        x = Signal(frames.flatten(1, 2).to(self.dtype), chunk)
        for layer in self.layers:
            x = layer(x)
        return x.holding(x.values.tanh())


class Encoder:
    def __init__(self, weights: Weights, config: dict[str, Any], patch_size: int) -> None:
        self.patch_size, self.samples_per_patch = patch_size, patch_size * math.prod(config["encoder_rates"])
        width = config["encoder_dim"]
        self.layers: list[Layer] = [_conv(weights, "block.0", width, 1, TAPS)]
        for index, stride in enumerate(config["encoder_rates"], 1):
            block = weights.under(f"block.{index}.block.")
            weight, bias = _normed(block, "4", 2 * width, width, 2 * stride), block.take("4.bias", 2 * width)
            alpha = _snake(block, "3", width)
            down = Downsample(weights.ops, weight, bias, stride=stride, padding=(stride, 0), activation=alpha)
            self.layers += [*_units(block, 0, width), down]
            width *= 2
        self.layers.append(_conv(weights, "fc_mu", config["latent_dim"], width, 3))
        weights.skip(r"fc_logvar\.(weight_g|weight_v|bias)")  # a clip is taken at its mean

    def __call__(self, samples: Tensor, length: Tensor) -> Tensor:
        """A clip [time] of whole patches to [patches, latents, channels]."""
        x = Signal(samples[None, :, None])  # every layer is causal, so padding changes nothing before it
        for layer in self.layers:
            x = layer(x)
        return x.values[0].unflatten(0, (-1, self.patch_size))


def _rate_conditioning(weights: Weights, config: dict[str, Any], width: int) -> Layer:
    """A scale and a shift for each channel, chosen by the output's sample rate."""
    boundaries = config["sr_bin_boundaries"]
    row = bisect_left(boundaries, config["out_sample_rate"])
    scale, shift = (weights.take(f"{x}_embed.weight", len(boundaries) + 1, width)[row] for x in ("scale", "bias"))
    if weights.stored is None:  # random tables centre on 0, and six such scales would leave silence
        scale = scale + 1
    return Conv(weights.ops, scale[:, None, None], shift, causal=True)


def _units(weights: Weights, first: int, width: int) -> list[Residual]:
    def unit(block: Weights, dilation: int) -> Residual:
        depthwise = _conv(block, "1", width, 1, TAPS, dilation, _snake(block, "0", width))
        return Residual(depthwise, _conv(block, "3", width, width, 1, activation=_snake(block, "2", width)))

    return [unit(weights.under(f"{index}.block."), dilation) for index, dilation in enumerate(DILATIONS, first)]


def _conv(
    weights: Weights, name: str, out: int, into: int, taps: int, dilation: int = 1, activation: Activation = None
) -> Conv:
    weight, bias = _normed(weights, name, out, into, taps), weights.take(f"{name}.bias", out)
    return Conv(weights.ops, weight, bias, causal=True, dilation=dilation, activation=activation)


def _normed(weights: Weights, name: str, *shape: int) -> Tensor:
    return weights.take_normed(f"{name}.weight_g", f"{name}.weight_v", *shape)


def _snake(weights: Weights, name: str, width: int) -> Activation:
    return snake(weights.take(f"{name}.alpha", 1, width, 1, dtype=torch.float32))
