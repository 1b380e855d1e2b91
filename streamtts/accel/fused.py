"""The plain operations again, on Triton kernels. Products of many tokens stay with cuBLAS.

Tile sizes were chosen on an H100, by timing whole steps.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from streamtts.accel.fused_conv import FusedConvOps
from streamtts.accel.kernels import attention, projection, sampling, short
from streamtts.accel.launch import launch as _launch
from streamtts.accel.plain import FP8_MAX, GREEDY_BELOW, SHORT_POSITIONS, Matrix, Norm, Paging

# Past this many tokens, cuBLAS is as quick.
FEW_TOKENS = 16


def _opaque(*written: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """torch.compile sees the launcher as one operator that writes to the named arguments."""

    def wrap(launcher: Callable[..., None]) -> Callable[..., None]:
        operator = torch.library.custom_op(f"streamtts::{launcher.__name__}", launcher, mutates_args=written)
        return lambda *args: (operator if torch.compiler.is_compiling() else launcher)(*args)

    return wrap


@_opaque("out")
def _normalize(x: Tensor, gain: Tensor, out: Tensor, eps: float) -> None:
    width = x.shape[-1]
    block = next_power_of_2(width)
    _launch(
        projection.normalize, (x.numel() // width,), x, gain, out, eps, width, block, num_warps=8 if block > 1024 else 4
    )


@_opaque("out")
def _gate(x: Tensor, out: Tensor) -> None:
    _launch(projection.gate, (len(x), cdiv(out.shape[1], 1024)), x, out, out.shape[1], 1024)


@_opaque("out", "scales")
def _quantize(x: Tensor, out: Tensor, scales: Tensor) -> None:
    width = x.shape[1]
    _launch(projection.quantize, (len(x),), x, out, scales, FP8_MAX, width, next_power_of_2(width), num_warps=8)


@_opaque("out")
def _project_token(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    scale: Tensor | None,
    gain: Tensor | None,
    out: Tensor,
    eps: float,
    add: bool,
) -> None:
    (stored, width), outputs = weight.shape, out.shape[1]
    rows = 4 * weight.itemsize
    arguments = (x, weight, bias, scale, gain, out, eps, outputs, width, stored > outputs, add)
    _launch(projection.project_token, (cdiv(stored, rows),), *arguments, rows, 1024, num_warps=4)


@_opaque("out")
def _project_few(x: Tensor, weight: Tensor, bias: Tensor | None, scale: Tensor | None, out: Tensor, add: bool) -> None:
    (stored, width), (tokens, outputs) = weight.shape, out.shape
    arguments = (x, weight, bias, scale, out, tokens, outputs, width, stored > outputs, add, FEW_TOKENS)
    _launch(projection.project_few, (cdiv(stored, FEW_TOKENS),), *arguments, 128 // x.itemsize, num_stages=4)


@_opaque("past", "out")
def _attend_short(
    qkv: Tensor,
    gain: Tensor | None,
    rope: Tensor,
    past: Tensor | None,
    out: Tensor,
    eps: float,
    kv_heads: int,
    start: int,
) -> None:
    rows, length, all_heads, dim = qkv.shape
    heads = all_heads - 2 * kv_heads
    queries = length * heads // kv_heads
    tile, warps = (16, 2) if queries <= 16 else (32, 4)
    arguments = (qkv, gain, rope, past, out, eps, start, length, 0 if past is None else past.stride(0))
    sizes = (heads, kv_heads, dim, SHORT_POSITIONS, tile)
    _launch(short.attend_short, (rows, kv_heads, cdiv(queries, tile)), *arguments, *sizes, num_warps=warps)


@_opaque("out")
def _sample(
    logits: Tensor, uniform: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, out: Tensor, filter_first: bool
) -> None:
    size, bits = logits.shape[2], 16 if logits.dtype == torch.bfloat16 else 32
    arguments = (logits, uniform, temperature, top_k, top_p, out, *uniform.stride(), GREEDY_BELOW, filter_first)
    _launch(sampling.sample, tuple(out.shape), *arguments, size, bits, next_power_of_2(size), num_warps=8)


class FusedOps(FusedConvOps):
    ragged = True

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        if norm.gain.dim() > 1:
            return super().normalize(x, norm)
        out = x.new_empty(x.shape)
        _normalize(x.contiguous(), norm.gain, out, norm.eps)
        return out

    def multiply(self, x: Tensor, matrix: Matrix) -> Tensor:
        if matrix.scale is None:
            return super().multiply(x, matrix)
        values, scales = x.new_empty(x.shape, dtype=matrix.weight.dtype), matrix.scale.new_empty(len(x), 1)
        _quantize(x.contiguous(), values, scales)
        return torch._scaled_mm(values, matrix.weight.T, scales, matrix.scale[None], matrix.bias, out_dtype=x.dtype)

    def gate(self, x: Tensor) -> Tensor:
        out = x.new_empty(len(x), x.shape[1] // 2)
        _gate(x, out)
        return out

    def project(
        self, x: Tensor, matrix: Matrix, norm: Norm | None = None, gated: bool = False, onto: Tensor | None = None
    ) -> Tensor:
        if len(x) <= FEW_TOKENS:
            out = x.new_empty(len(x), len(matrix.weight) // (2 if gated else 1)) if onto is None else onto
            weight, bias, scale, add = matrix.weight, matrix.bias, matrix.scale, onto is not None
            if len(x) == 1:
                gain, eps = norm or (None, 0.0)
                _project_token(x.contiguous(), weight, bias, scale, gain, out, eps, add)
            else:
                _project_few(self.normalize(x, norm) if norm else x.contiguous(), weight, bias, scale, out, add)
            return out
        if onto is not None and norm is None and not gated and matrix.scale is None and matrix.bias is None:
            return onto.addmm_(x, matrix.weight.T)
        return super().project(x, matrix, norm, gated, onto)

    def store(self, qkv: Tensor, norm: Norm | None, rope: Tensor, pool: Tensor, paging: Paging) -> Tensor:
        (tokens, all_heads, dim), kv_heads = qkv.shape, pool.shape[2]
        q = qkv.new_empty(tokens, all_heads - 2 * kv_heads, dim)
        gain, eps = norm or (None, 0.0)
        arguments = (
            qkv,
            gain,
            rope,
            pool,
            paging.table,
            paging.slots,
            paging.positions,
            q,
            eps,
            paging.table.stride(0),
        )
        _launch(attention.store, (tokens, cdiv(all_heads, 8)), *arguments, q.shape[1], kv_heads, dim, 8)
        return q

    def attend(self, q: Tensor, pool: Tensor, paging: Paging) -> Tensor:
        (tokens, heads, dim), kv_heads = q.shape, pool.shape[2]
        # A few tokens cannot fill the GPU, so their contexts are shared out.
        shares, warps, stages = (8, 4, 2) if tokens * kv_heads <= 128 else (1, 2, 3)
        block = 128 // q.itemsize
        parts = out = q.new_empty(tokens, heads * dim)
        log_sums = None
        if shares > 1:
            parts, log_sums = (q.new_empty(tokens * heads * shares, n, dtype=torch.float32) for n in (dim, 1))
        arguments = (q, pool, paging.table, paging.slots, paging.positions, parts, log_sums, paging.table.stride(0))
        grid = (kv_heads, tokens, shares)
        _launch(attention.attend, grid, *arguments, heads, kv_heads, dim, block, num_warps=warps, num_stages=stages)
        if shares > 1:
            _launch(attention.merge, (tokens * heads,), parts, log_sums, out, shares, dim, num_warps=1)
        return out

    def attend_short(
        self, qkv: Tensor, norm: Norm | None, kv_heads: int, rope: Tensor, past: Tensor | None, start: int
    ) -> Tensor:
        rows, length, all_heads, dim = qkv.shape
        out = qkv.new_empty(rows * length, (all_heads - 2 * kv_heads) * dim)
        gain, eps = norm or (None, 0.0)
        _attend_short(qkv.contiguous(), gain, rope, past, out, eps, kv_heads, start)
        return out

    def sample(
        self, logits: Tensor, uniform: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, filter_first: bool
    ) -> Tensor:
        out = logits.new_empty(logits.shape[:2], dtype=torch.int64)
        settings = (temperature.contiguous(), top_k.contiguous(), top_p.contiguous())
        _sample(logits.contiguous(), uniform, *settings, out, filter_first)
        return out
