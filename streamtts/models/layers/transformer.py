"""The one transformer: pre-norm, grouped-query attention with RoPE, SwiGLU. Its caller says how tokens attend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from streamtts.models.layers.weights import Weights
from streamtts.ops.reference import FEW_TOKENS, SHORT_POSITIONS, Matrix, Norm, quantize_matrix

# (layer index, qkv [tokens, heads + 2 kv heads, dim] before QK-norm and RoPE) -> [tokens, heads * dim]
# An FP8 stack may also pass the scales that qkv still lacks.
Attention = Callable[..., Tensor]
# Copies some rows of [tokens, width]. The last layer does no more for the others than let them be attended to.
Pick = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class TransformerShape:
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int
    eps: float
    qk_norm: bool

    @classmethod
    def of(cls, config: dict[str, Any], qk_norm: bool) -> Self:
        """From a config with transformers' names."""
        return cls(
            width=config["hidden_size"],
            layers=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            kv_heads=config["num_key_value_heads"],
            head_dim=config["head_dim"],
            ffn=config["intermediate_size"],
            eps=config["rms_norm_eps"],
            qk_norm=qk_norm,
        )


class LayerTensors(NamedTuple):
    """One layer as a checkpoint gives it, with q and k ordered for half-split RoPE."""

    attention_gain: Tensor
    qkv: Tensor
    out: Tensor
    mlp_gain: Tensor
    gate_up: Tensor
    down: Tensor
    q_gain: Tensor | None = None
    k_gain: Tensor | None = None


def llama_layer(weights: Weights, shape: TransformerShape) -> LayerTensors:
    """Reads a layer stored under transformers' names."""

    def take(name: str, *size: int) -> Tensor:
        return weights.take(f"{name}.weight", *size)

    heads = {"q": shape.heads, "k": shape.kv_heads, "v": shape.kv_heads}
    return LayerTensors(
        take("input_layernorm", shape.width),
        torch.cat([take(f"self_attn.{x}_proj", count * shape.head_dim, shape.width) for x, count in heads.items()]),
        take("self_attn.o_proj", shape.width, shape.heads * shape.head_dim),
        take("post_attention_layernorm", shape.width),
        torch.cat([take(f"mlp.{x}_proj", shape.ffn, shape.width) for x in ("gate", "up")]),
        take("mlp.down_proj", shape.width, shape.ffn),
        *(take(f"self_attn.{x}_norm", shape.head_dim) for x in "qk" if shape.qk_norm),
    )


def rope_table(positions: int, head_dim: int, theta: float, factors: Tensor | float = 1.0) -> Tensor:
    """Float32 [positions, head_dim] on the host: cosines, then sines. `factors` divide the frequencies."""
    rates = 1.0 / theta ** (torch.arange(0, head_dim, 2).float() / head_dim) / factors
    angles = torch.arange(positions).float()[:, None] * rates
    return torch.cat([angles.cos(), angles.sin()], 1)


class Layer:
    def __init__(self, weights: Weights, shape: TransformerShape, tensors: LayerTensors) -> None:
        def matrix(weight: Tensor) -> Matrix:
            return quantize_matrix(weight) if weights.fp8 else weights.ops.pack(weight, None)

        self.attention_norm = Norm(tensors.attention_gain, shape.eps)
        self.mlp_norm = Norm(tensors.mlp_gain, shape.eps)
        self.qkv, self.out = matrix(tensors.qkv), matrix(tensors.out)
        self.gate_up, self.down = matrix(tensors.gate_up), matrix(tensors.down)
        self.qk_norm = None
        if tensors.q_gain is not None and tensors.k_gain is not None:  # one row for each q and k head
            gains = [tensors.q_gain.expand(shape.heads, -1), tensors.k_gain.expand(shape.kv_heads, -1)]
            self.qk_norm = Norm(torch.cat(gains), shape.eps)


class Transformer:
    """Reads `layers.N.*` through `read_layer`, and `norm.weight`. `rope` is a `rope_table`."""

    def __init__(
        self,
        weights: Weights,
        shape: TransformerShape,
        rope: Tensor,
        read_layer: Callable[[Weights, TransformerShape], LayerTensors] = llama_layer,
    ) -> None:
        self.shape, self.ops, self.fp8 = shape, weights.ops, weights.fp8
        self.rope = rope.to(weights.device, torch.float32)
        self.layers = [
            Layer(weights, shape, read_layer(weights.under(f"layers.{i}."), shape)) for i in range(shape.layers)
        ]
        self.norm = Norm(weights.take("norm.weight", shape.width), shape.eps)

    def __call__(self, x: Tensor, attention: Attention, pick: Pick | None = None) -> Tensor:
        """Embeddings [tokens, width] to hidden states after the final norm: of all the tokens, or those picked."""
        project, x = self.ops.project, x.clone(memory_format=torch.contiguous_format)
        if self.fp8 and len(x) > FEW_TOKENS:
            return self._call_fp8(x, attention, pick)
        for index, layer in enumerate(self.layers):
            qkv = project(x, layer.qkv, layer.attention_norm).unflatten(1, (-1, self.shape.head_dim))
            mixed = attention(index, qkv)
            if pick and layer is self.layers[-1]:
                x, mixed = pick(x), pick(mixed)
            x = project(mixed, layer.out, onto=x)
            x = project(project(x, layer.gate_up, layer.mlp_norm, gated=True), layer.down, onto=x)
        return self.ops.normalize(x, self.norm)

    def _call_fp8(self, x: Tensor, attention: Attention, pick: Pick | None) -> Tensor:
        """The same layers, with the tokens quantised for each product by the operation before it."""
        ops, dtype, branch = self.ops, x.dtype, None
        for index, layer in enumerate(self.layers):
            qkv = ops.multiply_fp8(ops.normalize_fp8(x, branch, layer.attention_norm), layer.qkv, dtype)
            mixed = attention(index, qkv.values.unflatten(1, (-1, self.shape.head_dim)), qkv.scales)
            if pick and layer is self.layers[-1]:
                x, mixed = pick(x), pick(mixed)
            branch = ops.multiply_fp8(ops.quantize(mixed), layer.out, dtype)
            gate_up = ops.multiply_fp8(ops.normalize_fp8(x, branch, layer.mlp_norm), layer.gate_up, dtype)
            branch = ops.multiply_fp8(ops.gate_fp8(gate_up), layer.down, dtype)
        return ops.normalize(x if branch is None else x.addcmul_(branch.values, branch.scales), self.norm)

    def scratch(self, rows: int, positions: int) -> list[Tensor]:
        """A KV cache for `short`. It needs no clearing: nothing is read before it is written."""
        size = (rows, positions, 2, self.shape.kv_heads, self.shape.head_dim)
        return [self.norm.gain.new_empty(size) for _ in self.layers]

    def short(self, x: Tensor, past: list[Tensor] | None = None, start: int = 0, wanted: slice | None = None) -> Tensor:
        """Runs sequences x [rows, length, width] of at most SHORT_POSITIONS, and gives the positions `wanted`, or all.

        Attention is full, or with a `scratch` cache causal, going on from position `start`.
        """
        room = min(SHORT_POSITIONS, len(self.rope), SHORT_POSITIONS if past is None else past[0].shape[1])
        if start + x.shape[1] > room:
            raise ValueError(f"short attention has room for {room} positions, not {start + x.shape[1]}")

        def attention(index: int, qkv: Tensor, scales: Tensor | None = None) -> Tensor:
            qkv, cache = qkv.unflatten(0, x.shape[:2]), None if past is None else past[index]
            norm = self.layers[index].qk_norm
            return self.ops.attend_short(qkv, norm, self.shape.kv_heads, self.rope, cache, start, scales)

        def pick(tokens: Tensor) -> Tensor:
            return tokens.unflatten(0, x.shape[:2])[:, wanted].contiguous().flatten(0, 1)

        return self(x.flatten(0, 1), attention, pick if wanted else None).unflatten(0, (len(x), -1))


class Linear:
    """Reads `weight` [out, in], and `bias`. Applies to the last dimension."""

    def __init__(self, weights: Weights, out: int, into: int, bias: bool = True) -> None:
        self.ops = weights.ops
        self.matrix = self.ops.pack(weights.take("weight", out, into), weights.take("bias", out) if bias else None)

    def __call__(self, x: Tensor) -> Tensor:
        return self.ops.project(x.reshape(-1, x.shape[-1]), self.matrix).unflatten(0, x.shape[:-1])
