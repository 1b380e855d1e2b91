"""The plain operations again, for a CPU. There the host can read every tensor, and each call costs more than its sums.

Streaming the weights pushes the interpreter out of the caches, so these make as few calls as they can.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamtts.ops.cpu import kernels
from streamtts.ops.reference import GREEDY_BELOW, Activation, Clock, Matrix, Norm, Ops, Paging, activate, rescale

# Our product is the quicker for this many tokens, unless the matrix is large enough to be worth several cores.
FEW_TOKENS, SMALL_MATRIX = 2, 1 << 22


class Packed(NamedTuple):
    """A step waits for memory, so weights that fit 16 bits are stored so; the arithmetic stays float32."""

    bfloat16: np.ndarray | None
    fbgemm: Any


def _suits_numpy(x: Tensor) -> bool:
    return x.dtype == torch.float32 and not torch.compiler.is_compiling()


def _arrays(norm: Norm | None) -> tuple[np.ndarray | None, float]:
    return (None, 0.0) if norm is None else (norm.gain.numpy(), norm.eps)


class CpuOps(Ops):
    def pack(self, weight: Tensor, bias: Tensor | None) -> Matrix:
        bits = fbgemm = None
        if weight.dtype == torch.float32:
            if bias is None and weight.numel() <= SMALL_MATRIX and (weight.bfloat16() == weight).all():
                bits = weight.bfloat16().contiguous().view(torch.int16).numpy()
            if "fbgemm" in torch.backends.quantized.supported_engines and (weight.half() - weight).abs().max() <= 1e-7:
                fbgemm = torch.ops.quantized.linear_prepack_fp16(weight.clone(), bias)
        return Matrix(weight, bias, packed=None if bits is None and fbgemm is None else Packed(bits, fbgemm))

    def multiply(self, x: Tensor, matrix: Matrix) -> Tensor:
        if torch.compiler.is_compiling() or matrix.packed is None or matrix.packed.fbgemm is None:
            return super().multiply(x, matrix)
        return torch.ops.quantized.linear_dynamic_fp16.default(x, matrix.packed.fbgemm)

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        if not _suits_numpy(x) or x.dim() != 2:
            return super().normalize(x, norm)
        return torch.from_numpy(kernels.normalize(np.ascontiguousarray(x.numpy()), *_arrays(norm)))

    def project(
        self, x: Tensor, matrix: Matrix, norm: Norm | None = None, gated: bool = False, onto: Tensor | None = None
    ) -> Tensor:
        bits = matrix.packed.bfloat16 if _suits_numpy(x) and matrix.packed else None
        if bits is None or x.shape[0] > FEW_TOKENS:
            return super().project(x, matrix, norm, gated, onto)
        out = np.zeros((x.shape[0], len(bits) // (2 if gated else 1)), np.float32) if onto is None else onto.numpy()
        kernels.project(np.ascontiguousarray(x.numpy()), bits, *_arrays(norm), out)
        return torch.from_numpy(out) if onto is None else onto

    def store(
        self, qkv: Tensor, norm: Norm | None, rope: Tensor, pool: Tensor, paging: Paging, scales: Tensor | None = None
    ) -> Tensor:
        if not _suits_numpy(qkv):
            return super().store(qkv, norm, rope, pool, paging, scales)
        arrays = (tensor.numpy() for tensor in (rope, pool, paging.positions, paging.rows))
        return torch.from_numpy(kernels.store(rescale(qkv, scales).numpy(), *_arrays(norm), *arrays))

    def attend(self, q: Tensor, pool: Tensor, paging: Paging) -> Tensor:
        if not _suits_numpy(q) or q.shape[0] > len(paging.spans):  # a prefill is quicker as matrix products
            return super().attend(q, pool, paging)
        arrays = (tensor.numpy() for tensor in (q, pool, paging.table, paging.slots, paging.positions))
        return torch.from_numpy(kernels.attend(*arrays))

    def locate(self, q: Tensor, pool: Tensor, paging: Paging, texts: Tensor, first_head: int, out: Tensor) -> None:
        if not _suits_numpy(q):
            return super().locate(q, pool, paging, texts, first_head, out)
        tensors = (q, pool, paging.table, paging.slots, paging.positions, texts)
        return kernels.locate(*(tensor.numpy() for tensor in tensors), first_head, out.numpy())

    def sample(
        self, logits: Tensor, uniform: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, filter_first: bool
    ) -> Tensor:
        if not _suits_numpy(logits):
            return super().sample(logits, uniform, temperature, top_k, top_p, filter_first)
        values, *rest = (tensor.numpy() for tensor in (logits, uniform, temperature, top_k, top_p))
        return torch.from_numpy(kernels.sample(values, np.sort(values), *rest, filter_first, GREEDY_BELOW))

    def window(self, x: Tensor, activation: Activation, tails: Tensor | None, clock: Clock, lag: int) -> Tensor:
        if tails is None or not _suits_numpy(x):
            return super().window(x, activation, tails, clock, lag)
        (rows, length, width), history, kept = x.shape, tails.shape[1], tails.numpy()
        out, rate = np.empty((rows, history + length, width), np.float32), length // clock.frames
        if isinstance(activation, float):
            torch.ops.aten.leaky_relu.out(x, activation, out=torch.from_numpy(out[:, history:]))
        else:
            out[:, history:] = activate(x, activation).numpy()
        places = (field.tolist() for field in (clock.slots, clock.starts, clock.counts, clock.ends))
        for row, slot, start, count, end in zip(out, *places):
            first = start * rate - history - lag
            row[:history] = kept[slot]
            row[: max(0, -first)] = row[max(0, end * rate - first) :] = 0
            kept[slot] = row[count * rate :][:history]
        return torch.from_numpy(out)
