"""The inputs that record.py gives to the makers' package, and the tests to ours."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

RECORDED = Path(__file__).with_name("recorded.npz")
MAX_FRAMES = 24
# Long outputs are recorded at every nth place.
LOGIT_STRIDE, SAMPLE_STRIDE = 128, 97


class Turn(NamedTuple):
    model: str
    text: str
    preset: str = ""
    description: str = ""
    # Ours, then the makers'.
    language: tuple[str | None, str] = (None, "Auto")
    # A Base model is given `voice_clip()`.
    transcript: str = ""
    # In the makers' streaming layout.
    is_live: bool = False


TURNS = {
    "preset": Turn("1.7B-CustomVoice", "It's 12 to the cafe\u0301.\nCome.", "ryan", language=("en-GB", "English")),
    "instructed": Turn("1.7B-CustomVoice", "Not today.", "vivian", "Whisper, in the voice of a spy."),
    "dialect": Turn("0.6B-CustomVoice", "你好，世界。", "eric", language=("zh-Hans", "Chinese")),
    "dialect_by_default": Turn("0.6B-CustomVoice", "走吧。", "dylan"),
    "dialect_abroad": Turn("0.6B-CustomVoice", "Guten Abend.", "eric", language=("DE", "German")),
    "designed": Turn("1.7B-VoiceDesign", "Who goes there?", description="An old sailor's voice."),
    "by_vector": Turn("0.6B-Base", "Bonjour.", language=("fr", "French")),
    "in_context": Turn("1.7B-Base", "Say it again.", transcript="This is the voice."),
}
TURNS |= {f"live_{name}": TURNS[name]._replace(is_live=True) for name in ("preset", "designed")}
TURNS["live_by_vector"] = TURNS["by_vector"]._replace(text="user to the voice", is_live=True)
# The reference's 17 frames outlast the first text, and not the second.
TURNS["live_in_context"] = TURNS["in_context"]._replace(text="Go.", transcript="The voice.", is_live=True)
TURNS["live_in_context_long"] = TURNS["in_context"]._replace(is_live=True)
TUNED = Turn("1.7B-Base", "Say it my way.", "mine")
# Sampled draws are compared at this turn's first steps, which follow its greedy frames.
SAMPLED, SAMPLED_STEPS = "preset", 8


def clip(length):
    random = np.random.RandomState(length)
    return (random.uniform(-1, 1, length) * random.uniform(0, 1, length // 500 + 1).repeat(500)[:length]).astype("f4")


def voice_clip():
    """Within the encoder's window. It has no offset and ends in a pause, so that a server leaves it as it is."""
    return np.concatenate([clip(14_000), -clip(14_000), np.zeros(3_000, "f4")])


# The shortest allowed, an odd number of the transformer's positions, a whole number of frames, and past the window.
CLIP_LENGTHS = (12_000, 31_000, 38_400, 100_001)


def codes(frames=40):
    """Past the decoder's window."""
    return np.random.RandomState(frames).randint(2048, size=(frames, 16))
