"""Causal blocks that more than one codec is built from. They stream as the convolutions do."""

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.layers.conv import Conv, Signal
from streamtts.models.layers.transformer import Transformer
from streamtts.models.layers.weights import Weights


class ConvNeXt:
    def __init__(self, weights: Weights, width: int) -> None:
        ops, take = weights.ops, weights.take
        (inner,) = weights.shape("pwconv1.bias", 4 * width)
        self.mix = Conv(ops, take("dwconv.conv.weight", width, 1, 7), take("dwconv.conv.bias", width), causal=True)
        self.gain, self.bias = take("norm.weight", width), take("norm.bias", width)
        self.up = Conv(ops, take("pwconv1.weight", inner, width)[..., None], take("pwconv1.bias", inner), causal=True)
        exact = weights.under("", torch.float32).take
        gamma = exact("gamma", width)
        weight, bias = exact("pwconv2.weight", width, inner) * gamma[:, None], exact("pwconv2.bias", width) * gamma
        self.down = Conv(ops, weight[..., None].to(weights.dtype), bias.to(weights.dtype), causal=True)

    def __call__(self, x: Signal) -> Signal:
        y = self.up(x.holding(F.layer_norm(self.mix(x).values, self.gain.shape, self.gain, self.bias, 1e-6)))
        return self.down(y.holding(F.gelu(y.values)), skip=x)


class WindowedTransformer:
    """Each column attends to itself and the `window - 1` before it. The stack has a KV head for every head."""

    def __init__(self, stack: Transformer, window: int) -> None:
        self.stack, self.ops, self.history = stack, stack.ops, window - 1

    def __call__(self, x: Signal) -> Signal:
        (rows, length, _), heads = x.values.shape, self.stack.shape.heads
        history = 0 if x.chunk is None else self.history
        keys = torch.arange(-history, length, device=x.values.device)
        queries, padding = keys[history:], None
        if x.chunk is None:
            times, rope = keys[None], self.stack.rope[:length]
        else:
            # Positions are absolute: with a rounded table, attention depends on more than their differences.
            times = keys + x.chunk.clock.starts[:, None]
            rope = F.embedding(times[:, history:].clamp_max(len(self.stack.rope) - 1), self.stack.rope)
            padding = (queries >= x.chunk.clock.counts[:, None])[..., None]
        hidden = (keys > queries[:, None]) | (keys < queries[:, None] - self.history) | (times < 0)[:, None, None]
        mask = x.values.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        # A stream's first chunk costs by its count of kernels, and with these tables RoPE takes three a layer.
        cos, sin = rope[..., None, None, :].chunk(2, -1)
        sin = torch.cat([-sin, sin], -2)

        def attention(index: int, qkv: Tensor) -> Tensor:
            qkv = qkv.unflatten(0, (rows, length))
            halves = qkv[:, :, : 2 * heads].unflatten(3, (2, -1))
            torch.addcmul(halves * cos, halves.flip(3), sin, out=halves)
            q, fresh = qkv[:, :, :heads], x.holding(qkv[:, :, heads:].flatten(2))
            kv = fresh.with_history(self.ops, (self, index), history)
            if padding is not None:  # it may hold NaN, which a weight of zero does not hide
                kv[:, history:].masked_fill_(padding, 0)
            k, v = kv.unflatten(2, (2, heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q.transpose(1, 2), k, v, mask)
            return mixed.transpose(1, 2).reshape(rows * length, -1)

        return x.holding(self.stack(x.values.flatten(0, 1), attention).unflatten(0, (rows, length)))
