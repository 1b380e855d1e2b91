"""The plain operations again, for a CPU. There the host can read every tensor, and each call costs more than its sums.

So these make fewer calls, and leave small work to NumPy, whose calls are several times cheaper than PyTorch's.
"""

import numpy as np
import torch
from torch import Tensor

from streamtts.accel.plain import Activation, Clock, Matrix, Norm, Ops, Paging, activate


def _suits_numpy(x: Tensor) -> bool:
    return x.dtype == torch.float32 and not torch.compiler.is_compiling()


def _normalized(x: np.ndarray, norm: Norm) -> np.ndarray:
    squares = (x[..., None, :] @ x[..., None])[..., 0]
    return x * (squares / x.shape[-1] + norm.eps) ** -0.5 * norm.gain.numpy()


class CpuOps(Ops):
    def pack(self, weight: Tensor, bias: Tensor | None) -> Matrix:
        """A step waits for memory, so weights that fit 16 bits are stored so; the arithmetic stays float32."""
        can_pack = weight.dtype == torch.float32 and "fbgemm" in torch.backends.quantized.supported_engines
        if not can_pack or (weight.half() - weight).abs().max() > 1e-7:
            return Matrix(weight, bias)
        return Matrix(weight, bias, packed=torch.ops.quantized.linear_prepack_fp16(weight.clone(), bias))

    def multiply(self, x: Tensor, matrix: Matrix) -> Tensor:
        if torch.compiler.is_compiling() or matrix.packed is None:
            return super().multiply(x, matrix)
        return torch.ops.quantized.linear_dynamic_fp16.default(x, matrix.packed)

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        return torch.from_numpy(_normalized(x.numpy(), norm)) if _suits_numpy(x) else super().normalize(x, norm)

    def store(self, qkv: Tensor, norm: Norm | None, rope: Tensor, pool: Tensor, paging: Paging) -> Tensor:
        if not _suits_numpy(qkv):
            return super().store(qkv, norm, rope, pool, paging)
        heads, kv_heads, half = qkv.numpy().copy(), pool.shape[2], qkv.shape[2] // 2
        qk = heads[:, :-kv_heads] if norm is None else _normalized(heads[:, :-kv_heads], norm)
        angles = rope.numpy()[paging.positions.numpy(), None]
        a, b, cos, sin = qk[..., :half], qk[..., half:], angles[..., :half], angles[..., half:]
        heads[:, :-kv_heads, :half], heads[:, :-kv_heads, half:] = a * cos - b * sin, b * cos + a * sin
        pool.numpy()[paging.rows.numpy()] = heads[:, -2 * kv_heads :].reshape(-1, *pool.shape[1:])
        return torch.from_numpy(heads[:, : -2 * kv_heads])

    def window(self, x: Tensor, activation: Activation, tails: Tensor | None, clock: Clock, lag: int) -> Tensor:
        if tails is None or not _suits_numpy(x):
            return super().window(x, activation, tails, clock, lag)
        (rows, length, width), history, kept = x.shape, tails.shape[1], tails.numpy()
        out, rate = np.empty((rows, history + length, width), np.float32), length // clock.frames
        if isinstance(activation, float):
            torch.ops.aten.leaky_relu.out(x, activation, out=torch.from_numpy(out[:, history:]))
        else:
            out[:, history:] = activate(x, activation).numpy()
        for row, slot, start, count, end in zip(out, *(field.tolist() for field in clock[:4])):
            first = start * rate - history - lag
            row[:history] = kept[slot]
            row[: max(0, -first)] = row[max(0, end * rate - first) :] = 0
            kept[slot] = row[count * rate :][:history]
        return torch.from_numpy(out)
