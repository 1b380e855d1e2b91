"""HuBERT base, which gives the reference encoder its semantic features. It takes whole clips at 16 kHz."""

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.higgs.dac import affine
from streamtts.models.layers.conv import Conv, Downsample, Signal
from streamtts.models.layers.weights import Weights

CONVS = ((10, 5), (3, 2), (3, 2), (3, 2), (3, 2), (2, 2), (2, 2))  # taps, stride
HOP, FIELD = 320, 400  # of all of them together, in samples
HEADS = 12  # no tensor's shape tells


def _linear(weights: Weights, names: list[str], out: int, into: int) -> Conv:
    """Layers that share an input, side by side. They run as a convolution, which is quicker than cuBLAS's float32."""
    weight, bias = map(torch.cat, zip(*(affine(weights, name, out, into) for name in names)))
    return Conv(weights.ops, weight[..., None], bias, causal=True)


class LayerNorm:
    def __init__(self, weights: Weights, width: int) -> None:
        self.gain, self.bias = weights.take("weight", width), weights.take("bias", width)

    def __call__(self, x: Signal) -> Signal:
        return x.holding(F.layer_norm(x.values, self.gain.shape, self.gain, self.bias))


class Layer:
    """Post-norm, and every position sees the whole clip."""

    def __init__(self, weights: Weights, width: int) -> None:
        ffn, _ = weights.shape("feed_forward.intermediate_dense.weight", 3072, 768)
        self.qkv = _linear(weights, [f"attention.{name}_proj" for name in "qkv"], width, width)
        self.out = _linear(weights, ["attention.out_proj"], width, width)
        self.attention_norm = LayerNorm(weights.under("layer_norm."), width)
        self.up = _linear(weights, ["feed_forward.intermediate_dense"], ffn, width)
        self.down = _linear(weights, ["feed_forward.output_dense"], width, ffn)
        self.mlp_norm = LayerNorm(weights.under("final_layer_norm."), width)

    def __call__(self, x: Signal, mask: Tensor) -> Signal:
        q, k, v = self.qkv(x).values.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
        x = self.attention_norm(self.out(x.holding(mixed), skip=x))
        return self.mlp_norm(self.down(x.holding(F.gelu(self.up(x).values)), skip=x))


class Hubert:
    def __init__(self, weights: Weights) -> None:
        self.width, channels = weights.shape("feature_projection.projection.weight", 768, 512)
        convs = weights.under("feature_extractor.conv_layers.")
        self.convs = []
        for index, (taps, stride) in enumerate(CONVS):
            weight = convs.take(f"{index}.conv.weight", channels, channels if index else 1, taps)
            self.convs.append(Downsample(weights.ops, weight, None, stride=stride, padding=(0, 0)))
        self.group_norm = convs.take("0.layer_norm.weight", channels), convs.take("0.layer_norm.bias", channels)
        self.feature_norm = LayerNorm(weights.under("feature_projection.layer_norm."), channels)
        self.project = _linear(weights, ["feature_projection.projection"], self.width, channels)

        position = weights.under("encoder.pos_conv_embed.conv.")
        _, group, taps = position.shape("parametrizations.weight.original1", 768, 48, 128)
        gain = position.take("parametrizations.weight.original0", 1, 1, taps)
        direction = position.take("parametrizations.weight.original1", self.width, group, taps)
        # This weight norm has a gain for each tap, not for each output channel.
        weight = direction * (gain / direction.norm(dim=(0, 1), keepdim=True))
        self.position = Conv(weights.ops, weight, position.take("bias", self.width), causal=False)
        self.norm = LayerNorm(weights.under("encoder.layer_norm."), self.width)
        depth = weights.count("encoder.layers.{}.layer_norm.weight", 12)
        self.layers = [Layer(weights.under(f"encoder.layers.{index}."), self.width) for index in range(depth)]

    def __call__(self, x: Signal) -> Signal:
        """Samples [1, time, 1] to the mean of the layers' input and outputs [1, time / 320, width]."""
        for index, conv in enumerate(self.convs):
            x = conv(x)
            x = x.holding(F.gelu(x.values if index else self._normalize_over_time(x)))
        x, mask = self.project(self.feature_norm(x)), torch.where(x.real(), 0.0, -torch.inf)[None]
        x = self.norm(x.holding(x.values + F.gelu(self.position(x).values)))
        total = x.values
        for layer in self.layers:
            x = layer(x, mask)
            total = total + x.values
        return x.holding(total / (len(self.layers) + 1))

    def _normalize_over_time(self, x: Signal) -> Tensor:
        """A group norm with a group for each channel, which leaves the padding out."""
        real, (gain, bias) = x.real()[:, None], self.group_norm
        count = real.sum()
        centred = (x.values - (x.values * real).sum(1) / count).mul_(real)
        return torch.addcmul(bias, centred, gain * (centred.square().sum(1) / count + 1e-5).rsqrt())
