"""QK-norm and then RoPE, which the attention kernels apply as they load queries and keys."""

import triton
import triton.language as tl


@triton.jit
def rotated(
    source: tl.tensor,
    heads: tl.tensor,
    scale: tl.tensor,
    gain: tl.tensor,
    angles: tl.tensor,
    eps: tl.tensor,
    DIM: tl.constexpr,
) -> tl.tensor:
    """Some heads of one token."""
    dims = tl.arange(0, DIM)[None, :]
    across = tl.max_contiguous(tl.multiple_of((tl.arange(0, DIM) + DIM // 2) % DIM, DIM // 2), DIM // 2)[None, :]
    values = tl.load(source + heads * DIM + dims).to(tl.float32) * scale
    partners = tl.load(source + heads * DIM + across).to(tl.float32) * scale
    if gain is not None:
        inverse = tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / DIM + eps)
        values *= inverse * tl.load(gain + heads * DIM + dims).to(tl.float32)
        partners *= inverse * tl.load(gain + heads * DIM + across).to(tl.float32)
    cos, sin = tl.load(angles + dims % (DIM // 2)), tl.load(angles + DIM // 2 + dims % (DIM // 2))
    return values * cos + tl.where(dims < DIM // 2, -partners, partners) * sin


@triton.jit
def rotated_halves(
    source: tl.tensor,
    head: tl.tensor,
    scale: tl.tensor,
    gain: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    mask: tl.tensor,
    eps: tl.tensor,
    DIM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """One head of the tokens that `source` points at, as two halves for the tensor cores."""
    at = head * DIM + tl.arange(0, DIM // 2)[None, :]
    a = tl.load(source + at, mask, 0.0).to(tl.float32) * scale
    b = tl.load(source + at + DIM // 2, mask, 0.0).to(tl.float32) * scale
    if gain is not None:
        inverse = tl.rsqrt(tl.sum(a * a + b * b, 1, keep_dims=True) / DIM + eps)
        a *= inverse * tl.load(gain + at).to(tl.float32)
        b *= inverse * tl.load(gain + at + DIM // 2).to(tl.float32)
    return (a * cos - b * sin).to(source.dtype.element_ty), (b * cos + a * sin).to(source.dtype.element_ty)
