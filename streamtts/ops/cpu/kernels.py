"""Numba kernels, each with a twin in `ops.reference`. They check no bounds, and run on one core without the GIL."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy import float32, ndarray

from streamtts.ops.cpu.jit import kernel

LINE_BYTES = 64
# The CPU's own prefetcher stops at the end of each page.
AHEAD_BYTES = 4096


def _define_prefetch(typing_context: Any, address: Any) -> Any:
    """A hint, so any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(hint, [builder.inttoptr(args[0], pointer), flag(0), flag(3), flag(1)])  # read, all caches, data

    return numba.void(numba.intp), emit


_prefetch: Any = intrinsic(_define_prefetch)


@kernel("f4(f4[::1], f4[::1])")
def _dot(a: ndarray, b: ndarray) -> float32:
    total = float32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel("void(f4[::1], f4[::1], f4, f4[::1])")
def _normalize(x: ndarray, gain: ndarray, eps: float, out: ndarray) -> None:
    scale = float32(1 / np.sqrt(_dot(x, x) / len(x) + eps))
    for i in range(len(x)):
        out[i] = x[i] * scale * gain[i]


@kernel("f4[:, ::1](f4[:, ::1], f4[::1], f4)")
def normalize(x: ndarray, gain: ndarray, eps: float) -> ndarray:
    out = np.empty(x.shape, float32)
    for token in range(len(x)):
        _normalize(x[token], gain, eps, out[token])
    return out


@kernel("void(f4[:, ::1], i2[:, ::1], optional(f4[::1]), f4, f4[:, ::1])")
def project(x: ndarray, bits: ndarray, gain: ndarray | None, eps: float, out: ndarray) -> None:
    """Adds to `out`. `bits` is a bfloat16 weight, which is gated if it has twice as many rows as `out` has columns."""
    x = x if gain is None else normalize(x, gain, eps)
    (tokens, outputs), (rows, width) = out.shape, bits.shape
    y, ahead = np.empty((tokens, rows), float32), np.intp(bits.ctypes.data) + AHEAD_BYTES
    for row in range(rows):
        for offset in range(0, 2 * width, LINE_BYTES):
            _prefetch(ahead + 2 * width * row + offset)
        for token in range(tokens):
            total = float32(0)
            for i in range(width):
                total += x[token, i] * np.int32(bits[row, i] << 16).view(float32)
            y[token, row] = total
    for token in range(tokens):
        for i in range(outputs):
            a = y[token, i]
            out[token, i] += a if rows == outputs else a / (1 + np.exp(-a)) * y[token, outputs + i]


@kernel("f4[:, :, ::1](f4[:, :, ::1], optional(f4[:, ::1]), f4, f4[:, ::1], f4[:, :, :, ::1], i4[:], i8[::1])")
def store(
    qkv: ndarray, gain: ndarray | None, eps: float, rope: ndarray, pool: ndarray, positions: ndarray, rows: ndarray
) -> ndarray:
    (tokens, all_heads, dim), kv_heads = qkv.shape, pool.shape[2]
    heads, half = all_heads - 2 * kv_heads, dim // 2
    q = np.empty((tokens, heads, dim), float32)
    for token in range(tokens):
        angles, kv = rope[positions[token]], pool[rows[token]]
        for head in range(all_heads):
            out = q[token, head] if head < heads else kv[(head - heads) // kv_heads, (head - heads) % kv_heads]
            for i in range(dim):
                out[i] = qkv[token, head, i]
            if head < heads + kv_heads:
                if gain is not None:
                    _normalize(out, gain[head], eps, out)
                for i in range(half):
                    a, b, cos, sin = out[i], out[half + i], angles[i], angles[half + i]
                    out[i], out[half + i] = a * cos - b * sin, b * cos + a * sin
    return q


@kernel("f4[:, ::1](f4[:, :, ::1], f4[:, :, :, ::1], i4[:, ::1], i4[:], i4[:])")
def attend(q: ndarray, pool: ndarray, table: ndarray, slots: ndarray, positions: ndarray) -> ndarray:
    (tokens, heads, dim), kv_heads = q.shape, pool.shape[2]
    out, group, scale = np.zeros((tokens, heads, dim), float32), heads // kv_heads, float32(dim**-0.5)
    for token in range(tokens):
        rows = table[slots[token], : positions[token] + 1]
        scores, best = np.empty((len(rows), heads), float32), np.full(heads, -np.inf, float32)
        for at, row in enumerate(rows):
            for offset in range(0, pool.strides[0], LINE_BYTES):
                _prefetch(np.intp(pool.ctypes.data) + rows[min(at + 4, len(rows) - 1)] * pool.strides[0] + offset)
            for head in range(heads):
                total, shared = float32(0), head // group
                for i in range(dim):
                    total += q[token, head, i] * pool[row, 0, shared, i]
                scores[at, head], best[head] = total, max(total, best[head])
        for head in range(heads):
            total, shared = float32(0), head // group
            for at in range(len(rows)):
                scores[at, head] = np.exp((scores[at, head] - best[head]) * scale)
                total += scores[at, head]
            for at, row in enumerate(rows):
                share = scores[at, head] / total
                for i in range(dim):
                    out[token, head, i] += share * pool[row, 1, shared, i]
    return out.reshape(tokens, heads * dim)


@kernel("i8[:, ::1](f4[:, :, :], f4[:, :, :], f4[:, :], f4[:], f4[:], f4[:], b1, f4)")
def sample(
    logits: ndarray,
    ascending: ndarray,
    uniform: ndarray,
    temperature: ndarray,
    top_k: ndarray,
    top_p: ndarray,
    filter_first: bool,
    greedy_below: float,
) -> ndarray:
    rows, draws, size = logits.shape
    out, cdf = np.zeros((rows, draws), np.int64), np.empty(size)
    for row, draw in np.ndindex(rows, draws):
        values, best, heat = logits[row, draw], ascending[row, draw, ::-1], temperature[row]
        if heat <= greedy_below:
            out[row, draw] = values.argmax()
            continue
        kept = int(top_k[row]) if 0 < top_k[row] < size else size
        if top_p[row] < 1:
            counted, total = size if filter_first else kept, 0.0
            for rank in range(counted):
                total = cdf[rank] = total + np.exp((best[rank] - best[0]) / (1 if filter_first else heat))
            while kept > 1 and cdf[kept - 1 if filter_first else kept - 2] > top_p[row] * total:
                kept -= 1
        total = 0.0
        for token in range(size):
            if values[token] >= best[kept - 1]:
                total += np.exp((values[token] - best[0]) / heat)
            cdf[token] = total
        while out[row, draw] < size - 1 and cdf[out[row, draw]] <= uniform[row, draw] * total:
            out[row, draw] += 1
    return out


@kernel("void(f4[:, :, ::1], f4[:, :, :, ::1], i4[:, ::1], i4[:], i4[:], i4[:, ::1], i8, i4[:, :])")
def locate(
    q: ndarray,
    pool: ndarray,
    table: ndarray,
    slots: ndarray,
    positions: ndarray,
    texts: ndarray,
    first_head: int,
    out: ndarray,
) -> None:
    group = q.shape[1] // pool.shape[2]
    for token, column in np.ndindex(min(len(q), len(out)), out.shape[1]):
        slot, head = slots[token], first_head + column
        out[token, column], peak = 0, float32(-np.inf)
        for place in range(min(texts[slot, 1], positions[token] + 1 - texts[slot, 0])):
            row, score = table[slot, texts[slot, 0] + place], float32(0)
            for i in range(q.shape[2]):
                score += q[token, head, i] * pool[row, 0, head // group, i]
            if score > peak:
                out[token, column], peak = place, score
