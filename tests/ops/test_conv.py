"""Whole clips through the convolution kernels, against their PyTorch twins in float64."""

import pytest
import torch

from streamtts.models.layers.conv import Conv, Downsample, Residual, Signal, snake
from streamtts.ops.reference import Ops

pytest.importorskip("triton")
from streamtts.ops.triton.clips import FusedClipOps
from streamtts.ops.triton.conv import FusedConvOps

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def layers(ops, dtype):
    generator = torch.Generator().manual_seed(0)

    def randn(*shape):
        return torch.randn(shape, generator=generator).to(DEVICE, dtype)

    def conv(out, into, taps, **options):
        return Conv(ops, randn(out, into, taps) / (into * taps) ** 0.5, randn(out), **options)

    def alpha(width):
        return snake(2 * randn(width))

    return [
        conv(20, 1, 7, causal=False),
        Residual(
            conv(20, 20, 3, causal=False, dilation=3, activation=alpha(20)),
            conv(20, 20, 1, causal=False, activation=alpha(20)),
        ),
        Downsample(ops, randn(40, 20, 10) / 14, None, stride=5, padding=(3, 3), activation=0.1),
        Residual(conv(40, 1, 7, causal=True, dilation=3), conv(40, 40, 1, causal=True, activation=alpha(40))),
        Downsample(ops, randn(8, 40, 3) / 11, randn(8), stride=2, padding=(0, 0)),
    ]


@pytest.mark.parametrize("ops", [Ops(), FusedConvOps(), FusedClipOps()], ids=["plain", "triton", "clips"])
def test_a_padded_clip_gives_what_the_clip_alone_does_to_float32_accuracy(ops):
    clip = torch.randn(1, 150, 1, generator=torch.Generator().manual_seed(1)).to(DEVICE)
    got, want = Signal(clip, length=torch.tensor(118, dtype=torch.int32, device=DEVICE)), Signal(clip[:, :118].double())
    with torch.backends.cudnn.flags(enabled=False):
        for layer, exact in zip(layers(ops, torch.float32), layers(Ops(), torch.float64)):
            got, want = layer(got), exact(want)
            assert got.length == want.values.shape[1]
            assert (got.values[:, : got.length] - want.values).norm() < 1e-5 * want.values.norm()  # TF32 gives 3e-4


@pytest.mark.parametrize("level", [1e-3, 1, 1e5])
@pytest.mark.parametrize(("width", "groups", "taps"), [(144, 3, 8), (8, 1, 1024)], ids=["groups", "long sum"])
def test_an_encoders_convolution_keeps_20_bits_of_quiet_input_and_of_input_past_float16(level, width, groups, taps):
    generator = torch.Generator().manual_seed(2)
    x, weight = (torch.randn(size, generator=generator) for size in [(1, 600, width), (width, width // groups, taps)])
    got, want = (
        Conv(ops, weight.to(DEVICE, dtype) / 100, None, causal=False)(Signal(x.to(DEVICE, dtype) * level)).values
        for ops, dtype in [(FusedClipOps(), torch.float32), (Ops(), torch.float64)]
    )
    assert (got - want).norm() < 2**-20 * want.norm()
