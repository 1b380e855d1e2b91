"""What surrounds a matrix product, and for a few tokens the product itself."""

import triton
import triton.language as tl

from streamtts.ops.triton.kernels.overlap import take_turn


@triton.jit
def normalize(
    x: tl.tensor,
    gain: tl.tensor,
    out: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    inside, at = columns < WIDTH, tl.program_id(0) * WIDTH + columns
    gains = tl.load(gain + columns, inside).to(tl.float32)
    take_turn(OVERLAP)
    values = tl.load(x + at, inside, 0.0).to(tl.float32)
    tl.store(out + at, values * tl.rsqrt(tl.sum(values * values) / WIDTH + eps) * gains, inside)


@triton.jit
def gate(x: tl.tensor, out: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr, OVERLAP: tl.constexpr) -> None:
    token, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    take_turn(OVERLAP)
    a = tl.load(x + 2 * token * width + columns, columns < width).to(tl.float32)
    b = tl.load(x + (2 * token + 1) * width + columns, columns < width).to(tl.float32)
    tl.store(out + token * width + columns, a * tl.sigmoid(a) * b, columns < width)


@triton.jit(do_not_specialize=["tokens"])
def project_gated(
    x: tl.tensor_descriptor,
    weight: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    tokens: tl.tensor,
    outputs: tl.tensor,
    WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Product and SwiGLU for many tokens, by weight [2, outputs, WIDTH]. Programs take the tiles in turn."""
    TOKENS: tl.constexpr = out.block_shape[0]
    OUTPUTS: tl.constexpr = out.block_shape[1]
    DEPTH: tl.constexpr = x.block_shape[1]
    across = tl.cdiv(tokens, TOKENS)
    take_turn(OVERLAP)
    # As one loop, the next tile's copies overlap this one's SwiGLU.
    for tile in tl.range(tl.program_id(0), across * tl.cdiv(outputs, OUTPUTS), tl.num_programs(0), flatten=True):
        token, output = tile % across * TOKENS, tile // across * OUTPUTS
        total = tl.zeros([TOKENS, 2 * OUTPUTS], tl.float32)
        for start in range(0, WIDTH, DEPTH):
            rows = weight.load([0, output, start]).reshape(2 * OUTPUTS, DEPTH)
            total = tl.dot(x.load([token, start]), rows.T, total)
        a, b = tl.split(total.reshape(TOKENS, 2, OUTPUTS).permute(0, 2, 1))
        out.store([token, output], (_silu(a, OVERLAP) * b).to(out.dtype))


@triton.jit
def _silu(x: tl.tensor, ROUGH: tl.constexpr) -> tl.tensor:
    if ROUGH:  # the GPU's own tanh, which is as exact as 16 bits are
        half = x * 0.5
        return half + half * tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [half], tl.float32, True, 1)
    else:
        return x * tl.sigmoid(x)


@triton.jit
def _pick_rows(outputs: tl.tensor, GATED: tl.constexpr, ROWS: tl.constexpr) -> tl.tensor:
    """This program's rows of the weight. Gate and up rows alternate."""
    picked = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    return tl.minimum(picked // 2, outputs - 1) + picked % 2 * outputs if GATED else tl.minimum(picked, outputs - 1)


@triton.jit
def _finish(
    y: tl.tensor,
    picked: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    out: tl.tensor,
    tokens: tl.tensor,
    outputs: tl.tensor,
    GATED: tl.constexpr,
    ADD: tl.constexpr,
) -> None:
    """From the products y [tokens, picked rows] to the output."""
    if scale is not None:
        y *= tl.load(scale)
    if bias is not None:
        y += tl.load(bias + picked).to(tl.float32)[None, :]
    if GATED:
        a, b = tl.split(tl.reshape(y, [y.shape[0], y.shape[1] // 2, 2]))
        y = a * tl.sigmoid(a) * b
    token, mine = tl.arange(0, y.shape[0])[:, None], tl.program_id(0) * y.shape[1] + tl.arange(0, y.shape[1])[None, :]
    at, inside = out + token * outputs + mine, (token < tokens) & (mine < outputs)
    if ADD:
        y += tl.load(at, inside).to(tl.float32)
    tl.store(at, y, inside)


@triton.jit
def _weight_tile(rows: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    # Eight columns to a thread in any dtype, as the token has them, so that nothing passes through shared memory.
    pointers = tl.max_contiguous(rows + columns[None, :], [1, 8])
    return tl.load(pointers, columns[None, :] < WIDTH, 0.0, eviction_policy="evict_first")


@triton.jit
def project_token(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    gain: tl.tensor,
    out: tl.tensor,
    eps: tl.tensor,
    outputs: tl.tensor,
    WIDTH: tl.constexpr,
    GATED: tl.constexpr,
    ADD: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Norm, product, SwiGLU and residual for one token. Only the weights' bytes matter, so it uses no tensor cores."""
    picked = _pick_rows(outputs, GATED, ROWS)
    rows, columns = weight + picked[:, None] * WIDTH, tl.arange(0, BLOCK)
    tile = _weight_tile(rows, columns, WIDTH)  # keeps the memory bus busy while the kernels ahead finish
    take_turn(OVERLAP)
    total, squares = tl.zeros([ROWS, BLOCK // 8], tl.float32), tl.zeros([1, BLOCK], tl.float32)
    for start in tl.static_range(0, WIDTH, BLOCK):
        at, current = start + columns[None, :], tile
        if start + BLOCK < WIDTH:
            tile = _weight_tile(rows, start + BLOCK + columns, WIDTH)
        values = tl.load(x + at, at < WIDTH, 0.0).to(tl.float32)
        if gain is not None:
            squares += values * values
            values *= tl.load(gain + at, at < WIDTH, 0.0).to(tl.float32)
        total += tl.sum(tl.reshape(current.to(tl.float32) * values, [ROWS, BLOCK // 8, 8]), 2)
    y = tl.sum(total, 1)
    if gain is not None:
        y *= tl.rsqrt(tl.sum(squares) / WIDTH + eps)
    _finish(y[None, :], picked, bias, scale, out, 1, outputs, GATED, ADD)


@triton.jit(do_not_specialize=["tokens"])
def project_few(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    out: tl.tensor,
    tokens: tl.tensor,
    outputs: tl.tensor,
    WIDTH: tl.constexpr,
    GATED: tl.constexpr,
    ADD: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Product, SwiGLU and residual for up to TILE tokens. Each of four warps sums its own share of the width."""
    picked = _pick_rows(outputs, GATED, TILE)
    rows, token = weight + picked * WIDTH, tl.arange(0, TILE)[None, None, :]
    total = tl.zeros([4, TILE, TILE], tl.float32)
    take_turn(OVERLAP)
    for start in range(0, WIDTH, 4 * BLOCK):
        at = start + tl.arange(0, 4)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
        # Masked, not clamped: loads of one address by many threads are served one at a time.
        values = tl.load(x + token * WIDTH + at[:, :, None], (at[:, :, None] < WIDTH) & (token < tokens), 0.0)
        tile = tl.load(rows[None, :, None] + at[:, None, :], at[:, None, :] < WIDTH, 0.0, eviction_policy="evict_first")
        total = tl.dot(tile.to(values.dtype), values, total, input_precision="ieee")
    _finish(tl.trans(tl.sum(total, 0)), picked, bias, scale, out, tokens, outputs, GATED, ADD)
