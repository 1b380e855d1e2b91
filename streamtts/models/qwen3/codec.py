"""The codec's decoder: a windowed transformer, then causal convolutions that upsample."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.family import Codec
from streamtts.models.layers.blocks import ConvNeXt, WindowedTransformer
from streamtts.models.layers.conv import Chunk, Conv, Residual, Signal, Upsample, snake
from streamtts.models.layers.transformer import (
    LayerTensors,
    Linear,
    Transformer,
    TransformerShape,
    llama_layer,
    rope_table,
)
from streamtts.models.layers.weights import Weights
from streamtts.models.qwen3.config import BOOKS, CODES, Config
from streamtts.ops.reference import Activation

DILATIONS = (1, 3, 9)


class Decoder(Codec):
    """Streams of at most `max_frames` frames to samples. It looks at nothing ahead, so it has no lag."""

    frame_shape = (BOOKS,)

    def __init__(self, weights: Weights, config: Config, max_frames: int) -> None:
        ops, latent, channels = weights.ops, config["latent_dim"], config["decoder_dim"]
        self.samples_per_frame = math.prod(config["upsampling_ratios"] + config["upsample_rates"])
        self.table = _latents(weights.under("quantizer.", torch.float32), config["codebook_dim"]).to(weights.dtype)
        self.offsets = torch.arange(BOOKS, device=weights.device) * CODES

        shape, stack = TransformerShape.of(config, qk_norm=False), weights.under("pre_transformer.")
        rope = rope_table(max_frames, shape.head_dim, config["rope_theta"])
        narrow = Linear(stack.under("input_proj."), shape.width, latent)
        widen = Linear(stack.under("output_proj."), latent, shape.width)
        self.stages: list[Callable[[Signal], Signal]] = [
            _conv(weights.under("pre_conv."), latent, config["codebook_dim"], 3),
            lambda x: x.holding(narrow(x.values)),
            WindowedTransformer(Transformer(stack, shape, rope, _scaled_layer), config["sliding_window"]),
            lambda x: x.holding(widen(x.values)),
        ]
        for index, stride in enumerate(config["upsampling_ratios"]):
            part = weights.under(f"upsample.{index}.")
            weight, bias = part.take("0.conv.weight", latent, latent, stride), part.take("0.conv.bias", latent)
            self.stages += [Upsample(ops, weight, bias, stride=stride), ConvNeXt(part.under("1."), latent)]

        self.stages.append(_conv(weights.under("decoder.0."), channels, latent, 7))
        for index, stride in enumerate(config["upsample_rates"], 1):
            block, out = weights.under(f"decoder.{index}.block."), channels // 2
            weight, bias = block.take("1.conv.weight", channels, out, 2 * stride), block.take("1.conv.bias", out)
            self.stages.append(Upsample(ops, weight, bias, stride=stride, activation=_snake(block, "0", channels)))
            self.stages += [_unit(block.under(f"{n}."), out, dilation) for n, dilation in enumerate(DILATIONS, 2)]
            channels = out
        activation = _snake(weights, f"decoder.{index + 1}", channels)
        self.stages.append(_conv(weights.under(f"decoder.{index + 2}."), 1, channels, 7, activation=activation))

    def decode(self, frames: Tensor, chunk: Chunk | None = None) -> Signal:
        x = Signal(F.embedding(frames + self.offsets, self.table).sum(2), chunk)
        for stage in self.stages:
            x = stage(x)
        return x


def codebook(weights: Weights, sums: str, width: int) -> Tensor:
    """Entries are stored as their training left them: each a running sum, and a count."""
    return weights.take(sums, CODES, width) / weights.take("cluster_usage", CODES).clamp_min(1e-5)[:, None]


def _latents(weights: Weights, width: int) -> Tensor:
    """Every codebook's entries, through its group's projection."""
    books = []
    for group, count in (("rvq_first", 1), ("rvq_rest", BOOKS - 1)):
        projection = weights.take(f"{group}.output_proj.weight", width, width // 2, 1)[..., 0]
        for index in range(count):
            entries = codebook(weights.under(f"{group}.vq.layers.{index}._codebook."), "embedding_sum", width // 2)
            books.append(F.linear(entries, projection))
    weights.skip(r"\w+\.input_proj\.weight")
    return torch.cat(books)


def _scaled_layer(weights: Weights, shape: TransformerShape) -> LayerTensors:
    """Each branch has a gain on its output, which goes into the branch's last matrix."""
    exact = weights.under("", torch.float32)
    layer = llama_layer(exact, shape)
    attention, mlp = (exact.take(f"{name}_layer_scale.scale", shape.width)[:, None] for name in ("self_attn", "mlp"))
    layer = layer._replace(out=layer.out * attention, down=layer.down * mlp)
    return LayerTensors(*(tensor.to(weights.dtype) for tensor in layer if tensor is not None))


def _snake(weights: Weights, name: str, channels: int) -> Activation:
    # Stored as logarithms. Their exponentials have overflowed in 16 bits.
    return snake(*(weights.take(f"{name}.{x}", channels, dtype=torch.float32).exp() for x in ("alpha", "beta")))


def _conv(weights: Weights, out: int, into: int, taps: int, dilation: int = 1, activation: Activation = None) -> Conv:
    weight, bias = weights.take("conv.weight", out, into, taps), weights.take("conv.bias", out)
    return Conv(weights.ops, weight, bias, causal=True, dilation=dilation, activation=activation)


def _unit(weights: Weights, channels: int, dilation: int) -> Residual:
    return Residual(
        _conv(weights.under("conv1."), channels, channels, 7, dilation, _snake(weights, "act1", channels)),
        _conv(weights.under("conv2."), channels, channels, 1, 1, _snake(weights, "act2", channels)),
    )
