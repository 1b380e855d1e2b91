"""The codec's encoder, which is Mimi's: strided convolutions, a windowed transformer and a split quantiser."""

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.layers.conv import Conv, Downsample, Signal
from streamtts.models.layers.transformer import rope_table
from streamtts.models.layers.weights import Weights
from streamtts.models.qwen3.codec import codebook
from streamtts.models.qwen3.config import BOOKS, Config
from streamtts.ops.reference import rotate


class Encoder:
    """A padded clip [time] of at most `max_frames` frames, with `length` real samples, to codes [frames, BOOKS]."""

    def __init__(self, weights: Weights, config: Config, max_frames: int) -> None:
        ops, channels, width = weights.ops, config["num_filters"], config["hidden_size"]

        def read(name: str, out: int, into: int, taps: int) -> tuple[Tensor, Tensor]:
            conv = weights.under(f"encoder.layers.{name}.conv.")
            return conv.take("weight", out, into, taps), conv.take("bias", out)

        self.first, self.blocks = Conv(ops, *read("0", channels, 1, 7), causal=True), []
        for index, stride in zip((1, 4, 7, 10), reversed(config["upsampling_ratios"])):
            narrow = Conv(ops, *read(f"{index}.block.1", channels // 2, channels, 3), causal=True)
            widen = Conv(ops, *read(f"{index}.block.3", channels, channels // 2, 1), causal=True)
            weight, bias = read(f"{index + 2}", 2 * channels, channels, 2 * stride)
            self.blocks.append(
                (narrow, widen, Downsample(ops, weight, bias, stride=stride, padding=(stride, stride - 1)))
            )
            channels *= 2
        self.last = Conv(ops, *read("14", width, channels, 3), causal=True)

        self.window, stack = config["sliding_window"], weights.under("encoder_transformer.layers.")
        self.rope = rope_table(2 * max_frames, config["head_dim"], config["rope_theta"]).to(weights.device)
        self.layers = [Layer(stack.under(f"{index}."), config) for index in range(config["num_hidden_layers"])]
        self.halve = Downsample(
            ops, weights.take("downsample.conv.weight", width, width, 4), None, stride=2, padding=(0, 0)
        )
        self.quantizers = [
            Quantizer(
                weights.under(f"quantizer.{name}_residual_vector_quantizer."), books, width, config["codebook_dim"]
            )
            for name, books in (("semantic", 1), ("acoustic", BOOKS - 1))
        ]

    def __call__(self, samples: Tensor, length: Tensor) -> Tensor:
        signal = self.first(Signal(samples[None, :, None], length=length))
        for narrow, widen, down in self.blocks:
            signal = down(_elu(widen(_elu(narrow(_elu(signal))), skip=signal)))
        x = self.last(_elu(signal)).values[0]
        visible = x.new_ones(len(x), len(x), dtype=torch.bool).tril().triu(1 - self.window)
        for layer in self.layers:
            x = layer(x, self.rope[: len(x)], visible)
        # The last convolution pads with copies of the clip's first and last columns.
        assert signal.length is not None
        columns = torch.arange(-2, len(x), device=x.device).clamp_min(0).minimum(signal.length - 1)
        latents = self.halve(Signal(x[None, columns])).values[0]
        return torch.stack([code for quantizer in self.quantizers for code in quantizer(latents)], 1)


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
        self.half_squares = [entries.square().sum(1) / 2 for entries in self.books]
        # The file has more codebooks than the model uses.
        weights.skip(r"output_proj\.weight|layers\.\d+\.codebook\.(embed_sum|cluster_usage|initialized)")

    def __call__(self, latents: Tensor) -> list[Tensor]:
        residual, codes = F.linear(latents, self.narrow), []
        for entries, half_squares in zip(self.books, self.half_squares):
            codes.append(torch.addmm(half_squares, residual, entries.T, alpha=-1).argmin(1))
            residual = residual - entries[codes[-1]]
        return codes


def _elu(x: Signal) -> Signal:
    return x.holding(F.elu(x.values))
