"""Random numbers addressed by (seed, segment, step, draw), so that a request's neighbours cannot shift them."""

import hashlib

import numpy as np

# On more than this NumPy gives up the GIL at every call, and winning it back costs more than the sums.
HELD_ELEMENTS = 500
# Rows of more draws would make too many blocks of that size.
FEW_DRAWS = 16


def random_key(seed: int, segment: int) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed} {segment}".encode(), digest_size=8).digest())


def uniform(keys: np.ndarray, steps: np.ndarray, draws: int) -> np.ndarray:
    """[draws, rows] in (0, 1), exact in float32: the SplitMix64 sequence of each key."""
    ordinals = np.arange(1, draws + 1, dtype=np.uint64)[:, None]
    rows = HELD_ELEMENTS // draws if 0 < draws <= FEW_DRAWS else len(keys)
    blocks = [_split_mix(keys[at : at + rows], steps[at : at + rows], ordinals) for at in range(0, len(keys), rows)]
    return np.concatenate(blocks, 1)


def _split_mix(keys: np.ndarray, steps: np.ndarray, ordinals: np.ndarray) -> np.ndarray:
    counters = steps.astype(np.uint64) * np.uint64(len(ordinals)) + ordinals
    x = keys + counters * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((x >> np.uint64(41)).astype(np.float32) + 0.5) / (1 << 23)
