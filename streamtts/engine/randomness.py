"""Random numbers addressed by (seed, segment, step, draw), so that a request's neighbours cannot shift them.

A designed voice is a description and a seed, so these numbers must never change.
"""

import hashlib

import numpy as np


def random_key(seed: int, segment: int) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed} {segment}".encode(), digest_size=8).digest())


def uniform(keys: np.ndarray, steps: np.ndarray, draws: int) -> np.ndarray:
    """[draws, rows] in (0, 1), exact in float32: the SplitMix64 sequence of each key."""
    gamma = np.uint64(0x9E3779B97F4A7C15)
    starts = keys + steps.astype(np.uint64) * np.uint64(draws) * gamma
    x = starts + np.arange(1, draws + 1, dtype=np.uint64)[:, None] * gamma
    shifted = np.empty_like(x)  # in place, as a large batch of VoxCPM2 takes a megabyte
    for bits, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= np.right_shift(x, np.uint64(bits), out=shifted)
        x *= np.uint64(factor)
    x >>= np.uint64(41)
    return (x.astype(np.int32).astype(np.float32) + 0.5) / (1 << 23)
