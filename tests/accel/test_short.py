"""`Transformer.short` is the same model as the paged path, within its limit of positions."""

import pytest
import torch

from streamtts.accel.plain import Ops, Span
from streamtts.backbones.native import NativeBackbone
from streamtts.layers.transformer import Transformer, TransformerShape, rope_table
from streamtts.layers.weights import Weights

SHAPE = TransformerShape(width=32, layers=2, heads=4, kv_heads=2, head_dim=16, ffn=48, eps=1e-6, qk_norm=True)


def transformer(positions):
    return Transformer(Weights(None, torch.device("cpu"), torch.float32, Ops()), SHAPE, rope_table(positions, 16, 1e4))


def test_it_applies_qk_norm_as_the_paged_path_does():
    stack, x = transformer(16), torch.randn(16, 32, generator=torch.Generator().manual_seed(0))
    backbone = NativeBackbone([stack], context=64, slots=1, positions=16)
    backbone.admit(0, 16, b"", 0)
    (paged,) = backbone.bind(torch.zeros(16).int(), torch.arange(16).int(), 16, (Span(0, 0, 16),))
    torch.testing.assert_close(stack.short(x[None], stack.scratch(1, 16))[0], paged(x))


@pytest.mark.parametrize(("rope", "scratch", "room"), [(32, 32, 16), (10, 16, 10), (16, 8, 8)])
def test_a_position_past_the_kernels_tile_the_rope_table_or_the_cache_is_refused(rope, scratch, room):
    stack = transformer(rope)
    with pytest.raises(ValueError, match=f"room for {room} positions, not {room + 1}"):
        stack.short(torch.zeros(1, 2, 32), stack.scratch(1, scratch), room - 1)
