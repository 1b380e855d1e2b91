"""The inputs that both the makers' package and streamtts are given."""

import hashlib
from typing import NamedTuple

import numpy as np
import torch

STEPS = 6
STOP_SEEDS = range(12)
# Steps and guidance. From 49 steps on, the solver skips more than its first.
SOLVERS = [(2, 1.0), (6, 3.5), (50, 0.5)]


class Case(NamedTuple):
    text: str
    description: str = ""
    has_clip: bool = False
    transcript: str = ""


CASES = {
    "plain": Case("Hello there,  world\n2026!"),
    "chinese": Case("你好世界 中国 我们。é"),
    "design": Case("Good morning.", "A warm, low voice"),
    "clone": Case("Good morning.", has_clip=True),
    "styled_clone": Case("Good morning.", "cheerful", has_clip=True, transcript="Not used."),
    "transcribed_clone": Case("Good morning.", has_clip=True, transcript="This is me."),
}


# Long enough that its last three patches are not all of it.
LONG_CLIP = 12000


def clip(samples=6000):
    """By default two patches and a part, so that the side of the padding matters."""
    return np.random.RandomState(0).uniform(-0.8, 0.8, samples).astype(np.float32)


def latents():
    """Longer than the decoder's receptive field of five patches."""
    return torch.from_numpy(np.random.RandomState(1).standard_normal((7, 4, 64))).float()


def uniform(seed, step):
    return torch.from_numpy(np.random.RandomState([seed, step]).uniform(1e-6, 1 - 1e-6, (1, 256))).float()


def digest(shapes):
    return hashlib.sha256(repr(sorted((name, tuple(shape)) for name, shape in shapes.items())).encode()).hexdigest()
