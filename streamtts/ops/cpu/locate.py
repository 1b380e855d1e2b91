"""The twin of `ops.locate.locate` on Numba."""

import numpy as np
from numpy import float32, ndarray
from torch import Tensor

from streamtts.ops.cpu.jit import kernel
from streamtts.ops.reference import Paging


@kernel("void(f4[:, :, ::1], f4[:, :, :, ::1], i4[:, ::1], i4[:], i4[:, ::1], i8, i4[:, :])")
def _locate(
    q: ndarray, pool: ndarray, table: ndarray, slots: ndarray, texts: ndarray, first_head: int, out: ndarray
) -> None:
    group = q.shape[1] // pool.shape[2]
    for token, column in np.ndindex(min(len(q), len(out)), out.shape[1]):
        slot, head = slots[token], first_head + column
        out[token, column], peak = 0, float32(-np.inf)
        for place in range(texts[slot, 1]):
            row, score = table[slot, texts[slot, 0] + place], float32(0)
            for i in range(q.shape[2]):
                score += q[token, head, i] * pool[row, 0, head // group, i]
            if score > peak:
                out[token, column], peak = place, score


def run_locate(q: Tensor, pool: Tensor, paging: Paging, texts: Tensor, first_head: int, out: Tensor) -> None:
    _locate(*(tensor.numpy() for tensor in (q, pool, paging.table, paging.slots, texts)), first_head, out.numpy())
