"""The inputs that record.py gives to the outside implementations, and the tests to ours."""

from hashlib import sha256
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_name("recorded.npz")

# Name: text, and the reference's transcript.
TURNS = {
    "plain": ("[whisper] Come to the window, 世界.", None),
    "cloned": ("Say <|phoneme_start|>T AH0<|phoneme_end|> again.", "This is the voice."),
    "dialogue": ("<|speaker:1|>Not today.", "<|speaker:0|>Ready?\n<|speaker:1|>Nearly."),
}
MAX_STEPS = 32
# Long outputs are recorded at every nth place.
LOGIT_STRIDE, SAMPLE_STRIDE, LATENT_STRIDE = 256, 61, 8

# Temperature, top_k, top_p, and how many of the likeliest semantic codes came up lately.
SAMPLINGS = [(0.8, 30, 0.8, 0), (0.8, 30, 0.8, 2), (1.6, 5, 1.0, 0), (1.5, 200, 0.7, 0)]
SEMANTIC_CODE = 1234


def codes(frames, seed=0):
    """About a tenth of the residual codes are beyond their codebook, as the language model's may be."""
    return np.random.RandomState(seed).randint([4096, *[1150] * 9], size=(frames, 10))


def long_codes():
    """Past the codec's window of 128 frames."""
    return codes(150)


def long_clip():
    """Past both of the encoder's windows, and not a whole number of frames."""
    random, length = np.random.RandomState(1), 140 * 2048 - 700
    return (random.uniform(-1, 1, length) * random.uniform(0, 1, length // 500 + 1).repeat(500)[:length]).astype("f4")


def hidden_state():
    """Of a seed that leaves several codes to choose from in both decoders."""
    return np.random.RandomState(39).standard_normal((1, 64)).astype("f4")


def fingerprint(shapes, dtype):
    lines = sorted(f"{name}|{dtype}|{'x'.join(map(str, shape))}" for name, shape in shapes.items())
    return sha256("\n".join(lines).encode()).hexdigest()
