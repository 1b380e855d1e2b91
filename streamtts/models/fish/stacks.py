"""How S2-Pro stores its transformers, and the windowed attention of those in its codec."""

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.accel.plain import rotate
from streamtts.layers.conv import Signal
from streamtts.layers.transformer import LayerTensors, Transformer, TransformerShape, rope_table
from streamtts.layers.weights import Weights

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


class WindowedTransformer:
    """Each of at most `positions` columns attends to itself and the `window - 1` before it."""

    def __init__(self, weights: Weights, width: int, *, full_layers: int, window: int, positions: int) -> None:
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
        self.stack = Transformer(weights, shape, rope, lambda layer, shape: read_layer(layer, shape, scaled=True))
        self.ops, self.history = weights.ops, window - 1
        weights.skip("freqs_cis|causal_mask")

    def __call__(self, x: Signal) -> Signal:
        (rows, length, _), heads, history = x.values.shape, self.stack.shape.heads, self.history
        keys = torch.arange(-history, length, device=x.values.device)
        queries, padding = keys[history:], None
        if x.chunk is None:
            times, rope = keys[None], self.stack.rope[:length]
        else:
            # Positions are absolute: with a rounded table, attention depends on more than their differences.
            times = keys + x.chunk.clock.starts[:, None]
            rope = F.embedding(times[:, history:].clamp_max(len(self.stack.rope) - 1), self.stack.rope)
            padding = (queries >= x.chunk.clock.counts[:, None])[..., None]
        hidden = (keys > queries[:, None]) | (keys < queries[:, None] - history) | (times < 0)[:, None, None]
        mask = x.values.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)

        def attention(index: int, qkv: Tensor) -> Tensor:
            qkv = qkv.unflatten(0, (rows, length))
            q, k = rotate(qkv[:, :, : 2 * heads], rope).chunk(2, 2)
            fresh = x.holding(torch.cat([k, qkv[:, :, 2 * heads :]], 2).flatten(2))
            kv = fresh.with_history(self.ops, (self, index), history)
            if padding is not None:  # it may hold NaN, which a weight of zero does not hide
                kv[:, history:].masked_fill_(padding, 0)
            k, v = kv.unflatten(2, (2, heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q.transpose(1, 2), k, v, mask)
            return mixed.transpose(1, 2).reshape(rows * length, -1)

        return x.holding(self.stack(x.values.flatten(0, 1), attention).unflatten(0, (rows, length)))
