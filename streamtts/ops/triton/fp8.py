"""FP8 for many tokens. cuBLAS is far quicker with one scale than with one a token, so the next kernel applies those."""

from functools import cache

import torch
from torch import Tensor
from triton import next_power_of_2

from streamtts.ops.reference import Matrix, Norm, Ops, Scaled
from streamtts.ops.triton.kernels import fp8
from streamtts.ops.triton.launch import launch, opaque


def _empty_fp8(like: Tensor, width: int) -> Scaled:
    tokens = len(like)
    return Scaled(
        like.new_empty(tokens, width, dtype=torch.float8_e4m3fn), like.new_empty(tokens, 1, dtype=torch.float32)
    )


def _row_sizes(out: Tensor) -> dict[str, int]:
    block = next_power_of_2(out.shape[1])
    return {"WIDTH": out.shape[1], "BLOCK": block, "num_warps": 8 if block > 2048 else 4}


@cache
def _one(device: torch.device) -> Tensor:
    return torch.ones((), device=device)


@opaque("out", "scales")
def _quantize(x: Tensor, out: Tensor, scales: Tensor) -> None:
    launch(fp8.quantize, (len(x),), x, out, scales, **_row_sizes(out))


@opaque("x", "out", "scales")
def _normalize_fp8(
    x: Tensor,
    branch: Tensor | None,
    branch_scales: Tensor | None,
    gain: Tensor,
    out: Tensor,
    scales: Tensor,
    eps: float,
) -> None:
    launch(fp8.normalize_fp8, (len(x),), x, branch, branch_scales, gain, out, scales, eps, **_row_sizes(out))


@opaque("out", "scales")
def _gate_fp8(x: Tensor, x_scales: Tensor, out: Tensor, scales: Tensor) -> None:
    launch(fp8.gate_fp8, (len(x),), x, x_scales, out, scales, **_row_sizes(out))


class FusedFp8Ops(Ops):
    def quantize(self, x: Tensor) -> Scaled:
        out = _empty_fp8(x, x.shape[1])
        _quantize(x.contiguous(), out.values, out.scales)
        return out

    def normalize_fp8(self, x: Tensor, branch: Scaled | None, norm: Norm) -> Scaled:
        out, (added, added_scales) = _empty_fp8(x, x.shape[1]), (None, None) if branch is None else branch
        _normalize_fp8(x, added, added_scales, norm.gain, out.values, out.scales, norm.eps)
        return out

    def multiply_fp8(self, x: Scaled, matrix: Matrix, dtype: torch.dtype) -> Scaled:
        assert matrix.scale is not None
        # Fast accumulation rounds far less than quantising does.
        one = _one(x.values.device)
        product = torch._scaled_mm(x.values, matrix.weight.T, one, matrix.scale, out_dtype=dtype, use_fast_accum=True)
        return Scaled(product, x.scales)

    def gate_fp8(self, x: Scaled) -> Scaled:
        out = _empty_fp8(x.values, x.values.shape[1] // 2)
        _gate_fp8(x.values, x.scales, out.values, out.scales)
        return out
