"""HuBERT base, which gives the reference encoder its semantic features. It takes whole clips at 16 kHz."""

import torch.nn.functional as F
from torch import Tensor

from streamtts.layers.transformer import Linear
from streamtts.layers.weights import Weights

CONVS = ((10, 5), (3, 2), (3, 2), (3, 2), (3, 2), (2, 2), (2, 2))  # taps, stride
HEADS = 12  # no tensor's shape tells


class LayerNorm:
    def __init__(self, weights: Weights, width: int) -> None:
        self.gain, self.bias = weights.take("weight", width), weights.take("bias", width)

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.gain.shape, self.gain, self.bias)


class Layer:
    """Post-norm, and every position sees the whole clip."""

    def __init__(self, weights: Weights, width: int) -> None:
        ffn, _ = weights.shape("feed_forward.intermediate_dense.weight", 3072, 768)
        *self.qkv, self.out = (
            Linear(weights.under(f"attention.{name}_proj."), width, width) for name in ("q", "k", "v", "out")
        )
        self.attention_norm = LayerNorm(weights.under("layer_norm."), width)
        self.up = Linear(weights.under("feed_forward.intermediate_dense."), ffn, width)
        self.down = Linear(weights.under("feed_forward.output_dense."), width, ffn)
        self.mlp_norm = LayerNorm(weights.under("final_layer_norm."), width)

    def __call__(self, x: Tensor) -> Tensor:
        q, k, v = (project(x).unflatten(2, (HEADS, -1)).transpose(1, 2) for project in self.qkv)
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = self.attention_norm(x + self.out(mixed))
        return self.mlp_norm(x + self.down(F.gelu(self.up(x))))


class Hubert:
    def __init__(self, weights: Weights) -> None:
        self.width, channels = weights.shape("feature_projection.projection.weight", 768, 512)
        convs = weights.under("feature_extractor.conv_layers.")
        self.convs = [
            (convs.take(f"{index}.conv.weight", channels, channels if index else 1, taps), stride)
            for index, (taps, stride) in enumerate(CONVS)
        ]
        self.group_norm = convs.take("0.layer_norm.weight", channels), convs.take("0.layer_norm.bias", channels)
        self.feature_norm = LayerNorm(weights.under("feature_projection.layer_norm."), channels)
        self.project = Linear(weights.under("feature_projection.projection."), self.width, channels)

        position = weights.under("encoder.pos_conv_embed.conv.")
        _, group, taps = position.shape("parametrizations.weight.original1", 768, 48, 128)
        gain = position.take("parametrizations.weight.original0", 1, 1, taps)
        direction = position.take("parametrizations.weight.original1", self.width, group, taps)
        # This weight norm has a gain for each tap, not for each output channel.
        self.position_weight = direction * (gain / direction.norm(dim=(0, 1), keepdim=True))
        self.position_bias = position.take("bias", self.width)
        self.norm = LayerNorm(weights.under("encoder.layer_norm."), self.width)
        depth = weights.count("encoder.layers.{}.layer_norm.weight", 12)
        self.layers = [Layer(weights.under(f"encoder.layers.{index}."), self.width) for index in range(depth)]

    def __call__(self, samples: Tensor) -> Tensor:
        """Samples [time] to the mean of the layers' input and outputs [1, time / 320, width]."""
        x = samples[None, None]
        for index, (weight, stride) in enumerate(self.convs):
            x = F.conv1d(x, weight, stride=stride)
            x = F.gelu(x if index else F.group_norm(x, len(weight), *self.group_norm))
        x = self.project(self.feature_norm(x.mT))

        _, group, taps = self.position_weight.shape
        place = F.conv1d(x.mT, self.position_weight, self.position_bias, padding=taps // 2, groups=self.width // group)
        total = x = self.norm(x + F.gelu(place.mT[:, : x.shape[1]]))
        for layer in self.layers:
            x = layer(x)
            total = total + x
        return total / (len(self.layers) + 1)
