"""S2-Pro's codec: a causal DAC with windowed transformers around its quantiser. No file gives its geometry."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.family import Codec
from streamtts.models.fish.stacks import codec_transformer
from streamtts.models.layers.blocks import ConvNeXt, WindowedTransformer
from streamtts.models.layers.conv import Chunk, Conv, Downsample, Residual, Signal, Upsample, snake
from streamtts.models.layers.weights import Weights
from streamtts.ops.reference import Activation

SAMPLE_RATE, SAMPLES_PER_FRAME = 44100, 2048
BOOK_SIZES = (4096, *[1024] * 9)
CODE_WIDTH = 8
ENCODER_STRIDES, DECODER_STRIDES, DILATIONS = (2, 4, 8, 8), (8, 8, 4, 2), (1, 3, 9)
# Two more stages of stride 2 lie between the convolutions and the quantiser.
LATENTS_PER_FRAME = 4
FRAME_WINDOW, LATENT_WINDOW = 128, 512

Stage = Callable[[Signal], Signal]


class Decoder(Codec):
    """Streams of at most `max_frames` frames to samples. It looks at nothing ahead, so it has no lag."""

    samples_per_frame = SAMPLES_PER_FRAME
    frame_shape = (len(BOOK_SIZES),)

    def __init__(self, weights: Weights, max_frames: int) -> None:
        ops, width = weights.ops, _latent_width(weights)
        self.table = torch.cat([book.latents() for book in _codebooks(weights)]).to(weights.dtype)
        sizes = torch.tensor(BOOK_SIZES)
        self.offsets, self.last_codes = (sizes.cumsum(0) - sizes).to(weights.device), (sizes - 1).to(weights.device)

        self.stages: list[Stage] = [_frame_transformer(weights.under("quantizer.post_module."), width, max_frames)]
        for index in range(2):
            part = weights.under(f"quantizer.upsample.{index}.")
            self.stages += [Upsample(ops, *_halving(part, width), stride=2), ConvNeXt(part.under("1."), width)]

        model = weights.under("decoder.model.")
        (channels,) = model.shape("0.conv.bias", 1536)
        self.stages.append(_conv(model, 0, channels, width, 7, after_snake=False))
        for index, stride in enumerate(DECODER_STRIDES, 1):
            block, out = model.under(f"{index}.block."), channels // 2
            weight, bias = _normed(block, 1, channels, out, 2 * stride), block.take("1.conv.bias", out)
            self.stages.append(Upsample(ops, weight, bias, stride=stride, activation=_snake(block, 0, channels)))
            self.stages += _units(block, 2, out)
            channels = out
        self.stages.append(_conv(model, 6, 1, channels, 7))

    def decode(self, frames: Tensor, chunk: Chunk | None = None) -> Signal:
        # The language model can draw any of 4096 codes for every codebook.
        x = Signal(F.embedding(frames.minimum(self.last_codes) + self.offsets, self.table).sum(2), chunk)
        for stage in self.stages:
            x = stage(x)
        return x.holding(x.values.tanh())


class Encoder:
    """A clip [time] of at most `max_frames` whole frames to codes [frames, codebooks]."""

    def __init__(self, weights: Weights, max_frames: int) -> None:
        ops, model, width = weights.ops, weights.under("encoder.block."), _latent_width(weights)
        (channels,) = model.shape("0.conv.bias", 64)
        self.stages: list[Stage] = [_conv(model, 0, channels, 1, 7, after_snake=False)]
        for index, stride in enumerate(ENCODER_STRIDES, 1):
            block, out = model.under(f"{index}.block."), 2 * channels
            weight, bias = _normed(block, 4, out, channels, 2 * stride), block.take("4.conv.bias", out)
            alpha = _snake(block, 3, channels)
            down = Downsample(ops, weight, bias, stride=stride, padding=(stride, 0), activation=alpha)
            self.stages += [*_units(block, 0, channels), down]
            channels = out
        latents = LATENTS_PER_FRAME * max_frames
        self.stages += [
            codec_transformer(block.under("5."), channels, full_layers=4, window=LATENT_WINDOW, positions=latents),
            _conv(model, 6, width, channels, 3),
        ]
        for index in range(2):
            part = weights.under(f"quantizer.downsample.{index}.")
            self.stages += [Downsample(ops, *_halving(part, width), stride=2, padding=(0, 0))]
            self.stages += [ConvNeXt(part.under("1."), width)]
        self.stages.append(_frame_transformer(weights.under("quantizer.pre_module."), width, max_frames))
        self.books = _codebooks(weights)

    def __call__(self, samples: Tensor, length: Tensor) -> Tensor:
        x = Signal(samples[None, :, None])  # every stage is causal, so padding changes nothing before it
        for stage in self.stages:
            x = stage(x)
        residual, codes = x.values[0], []
        for book in self.books:
            codes.append(book.nearest(residual))
            residual = residual - F.linear(book.entries[codes[-1]], *book.widen)
        return torch.stack(codes, 1)


class Codebook:
    """Narrow entries, with projections from and to the latents. Always float32."""

    def __init__(self, weights: Weights, size: int, width: int) -> None:
        def projection(name: str, out: int, into: int) -> tuple[Tensor, Tensor]:
            weight = weights.take_normed(f"{name}.weight_g", f"{name}.weight_v", out, into, 1)
            return weight[..., 0], weights.take(f"{name}.bias", out)

        self.entries = weights.take("codebook.weight", size, CODE_WIDTH)
        self.directions = F.normalize(self.entries)
        self.narrow, self.widen = projection("in_proj", CODE_WIDTH, width), projection("out_proj", width, CODE_WIDTH)

    def latents(self) -> Tensor:
        return F.linear(self.entries, *self.widen)

    def nearest(self, latents: Tensor) -> Tensor:
        """By cosine."""
        return F.linear(F.linear(latents, *self.narrow), self.directions).argmax(1)


def _latent_width(weights: Weights) -> int:
    return weights.shape("quantizer.post_module.norm.weight", 1024)[0]


def _codebooks(weights: Weights) -> list[Codebook]:
    names = ["semantic_quantizer.quantizers.0", *(f"quantizer.quantizers.{i}" for i in range(len(BOOK_SIZES) - 1))]
    return [
        Codebook(weights.under(f"quantizer.{name}.", torch.float32), size, _latent_width(weights))
        for name, size in zip(names, BOOK_SIZES)
    ]


def _frame_transformer(weights: Weights, width: int, max_frames: int) -> WindowedTransformer:
    return codec_transformer(weights, width, full_layers=8, window=FRAME_WINDOW, positions=max_frames)


def _halving(weights: Weights, width: int) -> tuple[Tensor, Tensor]:
    """The weight and bias of a stage that halves or doubles the rate."""
    return weights.take("0.conv.weight", width, width, 2), weights.take("0.conv.bias", width)


def _snake(weights: Weights, index: int, channels: int) -> Activation:
    return snake(weights.take(f"{index}.alpha", 1, channels, 1, dtype=torch.float32))


def _normed(weights: Weights, index: int, *shape: int) -> Tensor:
    name = f"{index}.conv.parametrizations.weight.original"
    return weights.take_normed(name + "0", name + "1", *shape)


def _conv(
    weights: Weights, index: int, out: int, into: int, taps: int, dilation: int = 1, after_snake: bool = True
) -> Conv:
    """Module `index` of a sequence, joined with the Snake before it."""
    weight, bias = _normed(weights, index, out, into, taps), weights.take(f"{index}.conv.bias", out)
    activation = _snake(weights, index - 1, into) if after_snake else None
    return Conv(weights.ops, weight, bias, causal=True, dilation=dilation, activation=activation)


def _units(weights: Weights, first: int, channels: int) -> list[Stage]:
    units = [(weights.under(f"{index}.block."), dilation) for index, dilation in enumerate(DILATIONS, first)]
    return [
        Residual(_conv(unit, 1, channels, channels, 7, dilation), _conv(unit, 3, channels, channels, 1))
        for unit, dilation in units
    ]
