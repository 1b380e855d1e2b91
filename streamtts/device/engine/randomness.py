"""Random numbers addressed by (seed, segment, step, draw), so that a request's neighbours cannot shift them.

A designed voice is a description and a seed, so these numbers must never change.
"""

import hashlib

import numpy as np
from numpy import uint64

from streamtts.ops.cpu.jit import kernel


def random_key(seed: int, segment: int) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed} {segment}".encode(), digest_size=8).digest())


# It takes microseconds, which is far less than getting the GIL back would.
@kernel("void(u8[::1], f4[::1], f4[:, ::1])", nogil=False)
def fill_uniform(keys: np.ndarray, steps: np.ndarray, out: np.ndarray) -> None:
    """`out` is [draws, rows], in (0, 1) and exact in float32: the SplitMix64 sequence of each key."""
    draws, rows = out.shape
    for draw in range(draws):
        for row in range(rows):
            x = keys[row] + uint64(int(steps[row]) * draws + draw + 1) * uint64(0x9E3779B97F4A7C15)
            x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
            x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
            out[draw, row] = ((x >> uint64(41)) + 0.5) / (1 << 23)
