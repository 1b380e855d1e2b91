"""What lies between FP8 products: each kernel scales the last one's result, and quantises a token for the next."""

import triton
import triton.language as tl

from streamtts.ops.reference import FP8_MAX
from streamtts.ops.triton.kernels.overlap import take_turn

LARGEST = tl.constexpr(FP8_MAX)


@triton.jit
def _fit_fp8(values: tl.tensor, scale_out: tl.tensor) -> tl.tensor:
    """Scales all of one token's values to FP8's range, and stores the factor that undoes it."""
    scale = tl.maximum(tl.max(tl.abs(values)), 1e-12) / LARGEST
    tl.store(scale_out, scale)
    return values * (1 / scale)


@triton.jit
def quantize(
    x: tl.tensor, out: tl.tensor, scales: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    token, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside, at = columns < WIDTH, token * WIDTH + columns
    take_turn(OVERLAP)
    tl.store(out + at, _fit_fp8(tl.load(x + at, inside, 0.0).to(tl.float32), scales + token), inside)


@triton.jit
def normalize_fp8(
    x: tl.tensor,
    branch: tl.tensor,
    branch_scales: tl.tensor,
    gain: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    token, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside, at = columns < WIDTH, token * WIDTH + columns
    gains = tl.load(gain + columns, inside, 0.0).to(tl.float32)
    take_turn(OVERLAP)
    values = tl.load(x + at, inside, 0.0).to(tl.float32)
    if branch is not None:
        values += tl.load(branch + at, inside, 0.0).to(tl.float32) * tl.load(branch_scales + token)
        tl.store(x + at, values, inside)
    values *= tl.rsqrt(tl.sum(values * values) / WIDTH + eps) * gains
    tl.store(out + at, _fit_fp8(values, scales + token), inside)


@triton.jit
def gate_fp8(
    x: tl.tensor,
    x_scales: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    token, columns = tl.program_id(0), tl.arange(0, BLOCK)
    take_turn(OVERLAP)
    inside, scale = columns < WIDTH, tl.load(x_scales + token)
    a = tl.load(x + 2 * token * WIDTH + columns, inside, 0.0).to(tl.float32) * scale
    b = tl.load(x + (2 * token + 1) * WIDTH + columns, inside, 0.0).to(tl.float32) * scale
    tl.store(out + token * WIDTH + columns, _fit_fp8(a * tl.sigmoid(a) * b, scales + token), inside)
