"""The transformer is one model, whether it runs paged, short or in FP8."""

import pytest
import torch

from streamtts.device.engine.backbones.native import NativeBackbone
from streamtts.models.layers.transformer import Transformer, TransformerShape, rope_table
from streamtts.models.layers.weights import Weights
from streamtts.ops.reference import Ops, Span

SHAPE = TransformerShape(width=32, layers=2, heads=4, kv_heads=2, head_dim=16, ffn=48, eps=1e-6, qk_norm=True)


def transformer(positions, fp8=False):
    weights = Weights(None, torch.device("cpu"), torch.float32, Ops(), fp8)
    return Transformer(weights, SHAPE, rope_table(positions, 16, 1e4))


def paged(stack, x):
    backbone, length = NativeBackbone([stack], context=64, slots=1, positions=64), len(x)
    backbone.admit(0, length, b"", 0)
    backbone.commit()
    return backbone.bind(torch.zeros(length).int(), torch.arange(length).int(), length, (Span(0, 0, length),))[0](x)


def test_short_attention_applies_qk_norm_as_the_paged_path_does():
    stack, x = transformer(16), torch.randn(16, 32, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(stack.short(x[None], stack.scratch(1, 16))[0], paged(stack, x))


@pytest.mark.parametrize("run", [paged, lambda stack, x: stack.short(x.view(4, 8, 32))], ids=["paged", "short"])
def test_many_tokens_in_fp8_stay_near_the_unquantised_ones(run):
    """The input is small, so that the layers' branches are most of the result."""
    x = torch.randn(32, 32, generator=torch.Generator().manual_seed(0)) / 100
    got, want = (run(transformer(32, fp8), x) for fp8 in (True, False))
    assert 0.01 < (got - want).norm() / want.norm() < 0.15


@pytest.mark.parametrize(("rope", "scratch", "room"), [(32, 32, 16), (10, 16, 10), (16, 8, 8)])
def test_a_position_past_the_kernels_tile_the_rope_table_or_the_cache_is_refused(rope, scratch, room):
    stack = transformer(rope)
    with pytest.raises(ValueError, match=f"room for {room} positions, not {room + 1}"):
        stack.short(torch.zeros(1, 2, 32), stack.scratch(1, scratch), room - 1)


@pytest.mark.parametrize("fp8", [False, True])
def test_the_positions_that_are_wanted_are_those_of_a_whole_run(fp8):
    stack, x = transformer(16, fp8), torch.randn(4, 8, 32, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(stack.short(x, wanted=slice(-3, None)), stack.short(x)[:, -3:])
