"""The plain operations again, on Triton kernels. Plain products of many tokens stay with cuBLAS.

Tile sizes were chosen on Hopper: by timing whole steps for a few tokens, and single layers for many.
"""

from math import gcd

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2
from triton.tools.tensor_descriptor import TensorDescriptor

from streamtts.ops.reference import FEW_TOKENS, GREEDY_BELOW, SHORT_POSITIONS, Matrix, Norm
from streamtts.ops.triton.clips import FusedClipOps
from streamtts.ops.triton.conv import FusedConvOps
from streamtts.ops.triton.fp8 import FusedFp8Ops
from streamtts.ops.triton.kernels import projection, sampling, short
from streamtts.ops.triton.launch import copies_tiles, launch, opaque
from streamtts.ops.triton.paged import FusedPagedOps

# Up to this many tokens, cuBLAS and a pass for SwiGLU are quicker than one kernel for both.
SOME_TOKENS = 256
HOPPER_SMS = 132
# Short sequences, times their KV heads, that fill the GPU with a warp each.
MANY_ROWS = 256


@opaque("out")
def _normalize(x: Tensor, gain: Tensor, out: Tensor, eps: float) -> None:
    width = x.shape[-1]
    block = next_power_of_2(width)
    launch(
        projection.normalize, (x.numel() // width,), x, gain, out, eps, width, block, num_warps=8 if block > 1024 else 4
    )


@opaque("out")
def _gate(x: Tensor, out: Tensor) -> None:
    launch(projection.gate, (len(x), cdiv(out.shape[1], 1024)), x, out, out.shape[1], 1024)


@opaque("out")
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
    launch(projection.project_token, (cdiv(stored, rows),), *arguments, rows, 1024, num_warps=4)


@opaque("out")
def _project_few(x: Tensor, weight: Tensor, bias: Tensor | None, scale: Tensor | None, out: Tensor, add: bool) -> None:
    (stored, width), (tokens, outputs) = weight.shape, out.shape
    arguments = (x, weight, bias, scale, out, tokens, outputs, width, stored > outputs, add, FEW_TOKENS)
    launch(projection.project_few, (cdiv(stored, FEW_TOKENS),), *arguments, 128 // x.itemsize, num_stages=4)


@opaque("out")
def _project_gated(x: Tensor, weight: Tensor, out: Tensor) -> None:
    (tokens, width), outputs = x.shape, out.shape[1]
    tiles = {size: cdiv(tokens, 128) * cdiv(outputs, size) for size in (64, 128)}
    # A narrow tile takes 57% of a wide one's time, so it wins only if it leaves fewer SMs idle at the end.
    size, stages = (64, 5) if 0.57 * cdiv(tiles[64], HOPPER_SMS) < cdiv(tiles[128], HOPPER_SMS) else (128, 4)
    blocks = ((x, [128, 64]), (weight.view(2, outputs, width), [2, size, 64]), (out, [128, size]))
    arguments = (*(TensorDescriptor.from_tensor(*block) for block in blocks), tokens, outputs, width)
    launch(projection.project_gated, (min(tiles[size], HOPPER_SMS),), *arguments, num_warps=8, num_stages=stages)


@opaque("past", "out")
def _attend_short(
    qkv: Tensor,
    scales: Tensor | None,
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
    arguments = (qkv, scales, gain, rope, past, out, eps, start, 0 if past is None else past.stride(0))
    if length == 1 and past is not None:
        block = gcd(heads, 8)
        launch(short.attend_next, (heads // block, rows), *arguments, heads, kv_heads, dim, block)
    else:
        # A warp that takes all the heads of a KV head rotates its keys only once.
        block, warps = (heads // kv_heads, 1) if rows * kv_heads >= MANY_ROWS else (1, 2)
        sizes = (length, heads, kv_heads, dim, SHORT_POSITIONS, block)
        launch(short.attend_short, (heads // block, rows), *arguments, *sizes, num_warps=warps, num_stages=3)


@opaque("out")
def _sample(
    logits: Tensor, uniform: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, out: Tensor, filter_first: bool
) -> None:
    size, bits = logits.shape[2], 16 if logits.dtype == torch.bfloat16 else 32
    arguments = (logits, uniform, temperature, top_k, top_p, out, *uniform.stride(), GREEDY_BELOW, filter_first)
    launch(sampling.sample, tuple(out.shape), *arguments, size, bits, next_power_of_2(size))


class FusedOps(FusedPagedOps, FusedFp8Ops, FusedConvOps):
    ragged = True

    def for_clips(self) -> FusedClipOps:
        return FusedClipOps()

    def normalize(self, x: Tensor, norm: Norm) -> Tensor:
        if norm.gain.dim() > 1:
            return super().normalize(x, norm)
        out = x.new_empty(x.shape)
        _normalize(x.contiguous(), norm.gain, out, norm.eps)
        return out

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
        is_plain = matrix.scale is None and matrix.bias is None
        if is_plain and onto is not None and norm is None and not gated:
            return onto.addmm_(x, matrix.weight.T)
        if is_plain and onto is None and norm and gated and len(x) > SOME_TOKENS and copies_tiles(x):
            out = x.new_empty(len(x), len(matrix.weight) // 2)
            _project_gated(self.normalize(x, norm), matrix.weight, out)
            return out
        return super().project(x, matrix, norm, gated, onto)

    def attend_short(
        self,
        qkv: Tensor,
        norm: Norm | None,
        kv_heads: int,
        rope: Tensor,
        past: Tensor | None,
        start: int,
        scales: Tensor | None = None,
    ) -> Tensor:
        rows, length, all_heads, dim = qkv.shape
        out = qkv.new_empty(rows * length, (all_heads - 2 * kv_heads) * dim)
        gain, eps = norm or (None, 0.0)
        _attend_short(qkv.contiguous(), scales, gain, rope, past, out, eps, kv_heads, start)
        return out

    def sample(
        self, logits: Tensor, uniform: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, filter_first: bool
    ) -> Tensor:
        out = logits.new_empty(logits.shape[:2], dtype=torch.int64)
        settings = (temperature.contiguous(), top_k.contiguous(), top_p.contiguous())
        _sample(logits.contiguous(), uniform, *settings, out, filter_first)
        return out
