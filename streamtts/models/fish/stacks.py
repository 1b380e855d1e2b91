"""How S2-Pro stores its transformers, those of its codec included."""

from functools import partial

import torch
from torch import Tensor

from streamtts.models.layers.blocks import WindowedTransformer
from streamtts.models.layers.transformer import LayerTensors, Transformer, TransformerShape, rope_table
from streamtts.models.layers.weights import Weights

CODEC_HEAD_DIM = 64


def rounded_rope(positions: int, head_dim: int, theta: float) -> Tensor:
    """The model was trained with its table rounded to bfloat16."""
    return rope_table(positions, head_dim, theta).bfloat16()


def read_layer(weights: Weights, shape: TransformerShape, scaled: bool = False) -> LayerTensors:
    """A `scaled` layer has a gain on each branch's output, which goes into the branch's last matrix."""
    width, dim = shape.width, shape.head_dim

    def take(name: str, *size: int) -> Tensor:
        return weights.take(f"{name}.weight", *size)

    def last(name: str, into: int, branch: str) -> Tensor:
        if not scaled:
            return take(name, width, into)
        gamma = weights.take(f"{branch}_layer_scale.gamma", width, dtype=torch.float32)
        return (weights.take(f"{name}.weight", width, into, dtype=torch.float32) * gamma[:, None]).to(weights.dtype)

    def half_split(rows: Tensor) -> Tensor:
        # Stored for a RoPE that pairs neighbours. Reordering q and k alike leaves their products as they were.
        return rows.unflatten(0, (-1, dim // 2, 2)).transpose(1, 2).flatten(0, 2)

    qk_rows = (shape.heads + shape.kv_heads) * dim
    qkv = take("attention.wqkv", qk_rows + shape.kv_heads * dim, width)
    return LayerTensors(
        take("attention_norm", width),
        torch.cat([half_split(qkv[:qk_rows]), qkv[qk_rows:]]),
        last("attention.wo", shape.heads * dim, "attention"),
        take("ffn_norm", width),
        torch.cat([take(f"feed_forward.{name}", shape.ffn, width) for name in ("w1", "w3")]),
        last("feed_forward.w2", shape.ffn, "ffn"),
        *(half_split(take(f"attention.{x}_norm", dim)) for x in "qk" if shape.qk_norm),
    )


def codec_transformer(
    weights: Weights, width: int, *, full_layers: int, window: int, positions: int
) -> WindowedTransformer:
    shape = TransformerShape(
        width=width,
        layers=weights.count("layers.{}.ffn_norm.weight", full_layers),
        heads=width // CODEC_HEAD_DIM,
        kv_heads=width // CODEC_HEAD_DIM,
        head_dim=CODEC_HEAD_DIM,
        ffn=weights.shape("layers.0.feed_forward.w1.weight", 3 * width, width)[0],
        eps=1e-5,
        qk_norm=False,
    )
    rope = rounded_rope(positions, CODEC_HEAD_DIM, 10000)
    weights.skip("freqs_cis|causal_mask")
    return WindowedTransformer(Transformer(weights, shape, rope, partial(read_layer, scaled=True)), window)
