"""The codec's encoder, which is Mimi's: strided convolutions, a windowed transformer and a split quantiser."""

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.accel.plain import rotate
from streamtts.layers.transformer import rope_table
from streamtts.layers.weights import Weights
from streamtts.models.qwen3.codec import codebook
from streamtts.models.qwen3.config import BOOKS, Config


class Encoder:
    """A whole clip [time] to codes [frames, BOOKS]."""

    def __init__(self, weights: Weights, config: Config) -> None:
        layers, channels, width = weights.under("encoder.layers."), config["num_filters"], config["hidden_size"]
        self.first, self.blocks = CausalConv(layers.under("0."), channels, 1, 7), []
        for index, stride in zip((1, 4, 7, 10), reversed(config["upsampling_ratios"])):
            narrow = CausalConv(layers.under(f"{index}.block.1."), channels // 2, channels, 3)
            widen = CausalConv(layers.under(f"{index}.block.3."), channels, channels // 2, 1)
            down = CausalConv(layers.under(f"{index + 2}."), 2 * channels, channels, 2 * stride, stride)
            self.blocks.append((narrow, widen, down))
            channels *= 2
        self.last = CausalConv(layers.under("14."), width, channels, 3)

        self.config = config
        self.layers = [
            Layer(weights.under(f"encoder_transformer.layers.{i}."), config) for i in range(config["num_hidden_layers"])
        ]
        self.halve = weights.take("downsample.conv.weight", width, width, 4)
        self.quantizers = [
            Quantizer(
                weights.under(f"quantizer.{name}_residual_vector_quantizer."), books, width, config["codebook_dim"]
            )
            for name, books in (("semantic", 1), ("acoustic", BOOKS - 1))
        ]

    def __call__(self, samples: Tensor) -> Tensor:
        x = self.first(samples[None])
        for narrow, widen, down in self.blocks:
            x += widen(F.elu(narrow(F.elu(x))))
            x = down(F.elu_(x))
        x = self.last(F.elu(x)).T
        rope = rope_table(len(x), self.config["head_dim"], self.config["rope_theta"]).to(x.device)
        visible = x.new_ones(len(x), len(x), dtype=torch.bool).tril().triu(1 - self.config["sliding_window"])
        for layer in self.layers:
            x = layer(x, rope, visible)
        latents = F.conv1d(F.pad(x.T, (2, len(x) % 2), "replicate"), self.halve, stride=2).T
        return torch.stack([code for quantizer in self.quantizers for code in quantizer(latents)], 1)


class CausalConv:
    """Of x [channels, time]. Zeros fill out the last stride."""

    def __init__(self, weights: Weights, out: int, into: int, taps: int, stride: int = 1) -> None:
        self.weight, self.bias = weights.take("conv.weight", out, into, taps), weights.take("conv.bias", out)
        self.stride, self.history = stride, taps - stride

    def __call__(self, x: Tensor) -> Tensor:
        return F.conv1d(F.pad(x, (self.history, -x.shape[1] % self.stride)), self.weight, self.bias, self.stride)


class Layer:
    """It has LayerNorm and GELU, so it is not a layer of the shared transformer."""

    def __init__(self, weights: Weights, config: Config) -> None:
        take, width, ffn = weights.take, config["hidden_size"], config["intermediate_size"]
        self.head_dim, self.eps = config["head_dim"], config["norm_eps"]
        inner = config["num_attention_heads"] * self.head_dim
        self.attention_norm, self.mlp_norm = (
            (take(f"{name}_layernorm.weight", width), take(f"{name}_layernorm.bias", width))
            for name in ("input", "post_attention")
        )
        self.qkv = torch.cat([take(f"self_attn.{x}_proj.weight", inner, width) for x in "qkv"])
        self.out = take("self_attn.o_proj.weight", width, inner) * take("self_attn_layer_scale.scale", width)[:, None]
        self.up = take("mlp.fc1.weight", ffn, width)
        self.down = take("mlp.fc2.weight", width, ffn) * take("mlp_layer_scale.scale", width)[:, None]

    def __call__(self, x: Tensor, rope: Tensor, visible: Tensor) -> Tensor:
        qkv = F.linear(F.layer_norm(x, x.shape[1:], *self.attention_norm, self.eps), self.qkv)
        q, k, v = qkv.unflatten(1, (3, -1, self.head_dim)).unbind(1)
        q, k, v = (heads.transpose(0, 1)[None] for heads in (rotate(q, rope), rotate(k, rope), v))
        x = x + F.linear(F.scaled_dot_product_attention(q, k, v, visible)[0].transpose(0, 1).flatten(1), self.out)
        return x + F.linear(
            F.gelu(F.linear(F.layer_norm(x, x.shape[1:], *self.mlp_norm, self.eps), self.up)), self.down
        )


class Quantizer:
    """Each codebook gives the entry nearest to what those before it have left."""

    def __init__(self, weights: Weights, books: int, width: int, entry_width: int) -> None:
        self.narrow = weights.take("input_proj.weight", entry_width, width, 1)[..., 0]
        self.books = [codebook(weights.under(f"layers.{i}.codebook."), "embed_sum", entry_width) for i in range(books)]
        # The file has more codebooks than the model uses.
        weights.skip(r"output_proj\.weight|layers\.\d+\.codebook\.(embed_sum|cluster_usage|initialized)")

    def __call__(self, latents: Tensor) -> list[Tensor]:
        residual, codes = F.linear(latents, self.narrow), []
        for entries in self.books:
            codes.append(torch.cdist(residual, entries).argmin(1))
            residual = residual - entries[codes[-1]]
        return codes
