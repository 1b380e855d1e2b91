"""The Higgs Audio v2 tokenizer's quantiser and its DAC decoder. The checkpoint's config says nothing of either."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.family import Codec
from streamtts.models.layers.conv import Chunk, Conv, Residual, Signal, Upsample, snake
from streamtts.models.layers.weights import Weights

SAMPLE_RATE = 24000
BOOKS, CODES = 8, 1024
# The encoder takes them in this order too, not reversed.
STRIDES = (8, 5, 4, 2, 3)

Layer = Callable[[Signal], Signal]


class Codebook(NamedTuple):
    entries: Tensor  # [CODES, narrow]
    project_in: tuple[Tensor, Tensor]
    project_out: tuple[Tensor, Tensor]


def read_codebooks(weights: Weights) -> list[Codebook]:
    narrow, width = weights.shape("quantizer.quantizers.0.project_in.weight", 64, 1024)
    books = [weights.under(f"quantizer.quantizers.{book}.", torch.float32) for book in range(BOOKS)]
    return [
        Codebook(
            book.take("codebook.embed", CODES, narrow),
            affine(book, "project_in", narrow, width),
            affine(book, "project_out", width, narrow),
        )
        for book in books
    ]


def affine(weights: Weights, name: str, out: int, *rest: int) -> tuple[Tensor, Tensor]:
    """A layer's weight and bias."""
    return weights.take(f"{name}.weight", out, *rest), weights.take(f"{name}.bias", out)


def read_snake(weights: Weights, name: str, width: int) -> Tensor | float | None:
    # Trained alphas come close to zero and Snake divides by them, so they never pass through 16 bits.
    return snake(weights.take(f"{name}.alpha", 1, width, 1, dtype=torch.float32))


def read_conv(
    weights: Weights, name: str, out: int, into: int, taps: int, dilation: int = 1, after: str | None = None
) -> Conv:
    """`after` names the Snake that comes first."""
    activation = read_snake(weights, after, into) if after else None
    weight, bias = affine(weights, name, out, into, taps)
    return Conv(weights.ops, weight, bias, causal=False, dilation=dilation, activation=activation)


def residual_units(block: Weights, width: int) -> list[Layer]:
    units = {dilation: block.under(f"res_unit{number}.") for number, dilation in enumerate((1, 3, 9), 1)}
    return [
        Residual(
            read_conv(unit, "conv1", width, width, 7, dilation, after="snake1"),
            read_conv(unit, "conv2", width, width, 1, after="snake2"),
        )
        for dilation, unit in units.items()
    ]


class Dac(Codec):
    """It looks 9,458 samples ahead. Unlike a stock DAC, it ends in no tanh."""

    samples_per_frame = math.prod(STRIDES)
    frame_shape = (BOOKS,)
    tail_frames = 8  # it hisses where it sees zeros ahead

    def __init__(self, weights: Weights, codebooks: list[Codebook]) -> None:
        decoder = weights.under("acoustic_decoder.")
        width, latent, _ = decoder.shape("conv1.weight", 1024, 256, 7)

        # All that precedes the first convolution is linear, so a frame is the sum of one row for each codebook.
        vectors = torch.cat([F.linear(book.entries, *book.project_out) for book in codebooks])
        weight, bias = affine(weights.under("", torch.float32), "fc2", latent, vectors.shape[1])
        self.table = F.linear(vectors, weight, bias / BOOKS).to(weights.dtype)
        self.offsets = torch.arange(BOOKS, device=weights.device) * CODES

        self.layers: list[Layer] = [read_conv(decoder, "conv1", width, latent, 7)]
        for index, stride in enumerate(STRIDES):
            block, into, width = decoder.under(f"block.{index}."), width, width // 2
            weight, bias = block.take("conv_t1.weight", into, width, 2 * stride), block.take("conv_t1.bias", width)
            alpha, crop = read_snake(block, "snake1", into), math.ceil(stride / 2)
            self.layers.append(Upsample(weights.ops, weight, bias, stride=stride, crop=crop, activation=alpha))
            self.layers += residual_units(block, width)
        self.layers.append(read_conv(decoder, "conv2", 1, width, 7, after="snake1"))

    def decode(self, frames: Tensor, chunk: Chunk | None = None) -> Signal:
        x = Signal(F.embedding(frames + self.offsets, self.table).sum(2), chunk)
        for layer in self.layers:
            x = layer(x)
        return x
