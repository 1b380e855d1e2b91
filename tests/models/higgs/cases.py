"""The inputs that the references and the tests share."""

import hashlib
from pathlib import Path

import numpy as np
import torch

RECORDED = Path(__file__).with_name("recorded.npz")
BOC, EOC = 1024, 1025

# Text, transcript, reference frames.
PROMPTS = [
    ("Hello there.", "", 0),
    ("<|emotion:elation|>Welcome aboard.", "", 1),
    ("<|style:whispering|><|prosody:speed_slow|> One <|prosody:pause|> two<|sfx:laughter|>Haha", "Said so.", 12),
    ("  Cafe\u0301 at 10:45,\n你好 🙂 <|emotion:smug|> ", "<|sfx:sigh|>Ahh, the transcript ", 5),
]
# The row at which the first codebook ends; None runs into the limit of 30 rows.
ENDS = [8, 9, 20, None]
# Both sides of each point where the encoder's two branches change length, and a clip under a second.
CLIP_LENGTHS = [7000, 24000, 24100, 24118, 24119, 24479, 24631, 24632, 24960]
DECODED_FRAMES = [1, 13]
SAMPLING = {"temperature": 0.8, "top_k": 30, "top_p": 0.8}


def codes(count, seed=0):
    return np.random.RandomState(seed).randint(0, 1024, (count, 8))


def script(end):
    """Rows for a model to draw, with stray BOC and EOC in all places but those that would end the request."""
    rows, random = codes(30, seed=1), np.random.RandomState(2)
    rows = np.where(random.rand(30, 8) < 0.2, random.randint(BOC, EOC + 1, (30, 8)), rows)
    rows[:end, 0] = rows[:end, 0].clip(max=BOC)
    if end is not None:
        rows[end, 0] = EOC
    return rows


def clip(length):
    """A rising tone under noise, which reaches the band that resampling removes."""
    time = np.arange(length) / 24000
    noise = np.random.RandomState(length).standard_normal(length)
    return torch.from_numpy(0.4 * np.sin(2 * np.pi * 900 * time**2) * np.cos(9 * time) + 0.1 * noise).float()


def hidden():
    return torch.from_numpy(np.random.RandomState(3).standard_normal((1, 64))).float()


def digest(shapes):
    return hashlib.sha256(repr(sorted((name, tuple(shape)) for name, shape in shapes.items())).encode()).hexdigest()
