"""What sessions and models say to each other. Host data only, and no torch."""

from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

Reason = Literal["stop", "length"]
WordTimes = Literal["attention", "estimated"]
# How a segment's text enters the model. "whole" is all of it before the first frame, and "live" is a token with each
# frame. "growing" is "live" with text that is still arriving, in `Feed`s.
Layout = Literal["whole", "live", "growing"]

# Audio that stays below this, -50 dBFS, is not heard as speech.
SILENCE_PEAK = 0.003


def text_weight(text: str) -> int:
    """How long a text may take to say, in English letters. A CJK character is a syllable, and a digit is a word."""
    return len(text.encode(errors="replace")) + 3 * sum(map(str.isdigit, text))


class ModelInfo(Struct, frozen=True, kw_only=True):
    name: str
    sample_rate: int
    # Of "reference" (cloning), "description" (voice design) and "logprobs".
    features: frozenset[str]
    max_segment_chars: int
    # The model reads English letters and punctuation only: the rest must be spelled out.
    letters_only: bool = False
    # Where word times come from. They are estimates unless an attention head follows the text.
    word_times: WordTimes = "estimated"
    # None unless the model takes live text: a token with each frame. Then, where such a segment's word times come from.
    # Only a voice with no transcript gains by it, as a transcript's tokens go in first.
    live_text: WordTimes | None = None
    # Regular expressions: inline tags to keep whole, and those of them to repeat at the start of each later segment.
    tags: str | None = None
    leading_tags: str | None = None
    # The model is unsteady on a few words alone, so a short sentence shares a segment with its neighbour.
    joins_short_sentences: bool = False
    # Words in round brackets at the start of a turn are its `description`.
    opening_description: bool = False
    needs_transcript: bool = False
    reference_sample_rate: int = 0


class VoicePrompt(Struct, frozen=True):
    """A voice as one model knows it: codec frames, time first, and what is said in them ("" if unknown)."""

    text: str
    frames: np.ndarray
    # Float32, from the model's speaker encoder, if it has one.
    vector: np.ndarray | None = None
    # The name of a speaker that the model was trained on. Such a voice needs no frames.
    preset: str = ""


class Encoded(Struct, frozen=True, tag=True):
    """An uploaded clip as the model knows it, how long it was, and what may be wrong with it."""

    reference: VoicePrompt
    seconds: float
    warnings: tuple[str, ...] = ()


class Sampling(Struct, frozen=True, kw_only=True):
    """None takes the model's default. A temperature of 0 is greedy; a top_k of 0 and a top_p of 1 filter nothing."""

    seed: int = 0
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None

    def over(self, defaults: "Sampling") -> "Sampling":
        return replace(defaults, **{name: value for name, value in asdict(self).items() if value is not None})


class SegmentRequest(Struct, frozen=True, kw_only=True):
    text: str
    reference: VoicePrompt | None = None
    description: str = ""
    # A BCP 47 tag.
    language: str | None = None
    sampling: Sampling = Sampling()
    # The segment's place in its turn; with the seed, it addresses the random draws.
    index: int = 0
    logprobs: bool = False
    word_times: bool = False
    # When the listener runs out of earlier audio, on time.monotonic(); None before a turn's first audio.
    dry_at_s: float | None = None
    speed: float = 1.0
    layout: Layout = "whole"
    # Nobody is waiting to hear it.
    is_background: bool = False


class Feed(Struct, frozen=True):
    """All of a growing segment's text so far, whose `text_weight` is at most `max_segment_chars`.

    Its last word may go on, unless a space follows it. Apart from that space, a later feed only adds to the text.
    """

    text: str
    is_last: bool = False


class Audio(Struct, tag=True):
    """Mono float32 at the model's rate, within [-1, 1]."""

    samples: np.ndarray
    # For `word_times`: at each of the model's steps since the last chunk, how many characters of the text it had
    # reached. The steps run ahead of the audio.
    attended: list[int] = []


class Sampled(Struct, tag=True):
    """One row a step, as sampled."""

    codes: list[list[int]]
    logprobs: list[list[float]]
    forced: list[list[bool]] = []


class Ending(Struct, tag=True):
    reason: Reason
    engine_seconds: float
    frames: np.ndarray


class Stats(Struct, kw_only=True):
    waiting: int = 0
    running: int = 0
    slots: int = 0
    kv_positions_used: int = 0
    kv_positions: int = 0
    prefix_hits: int = 0
    prefix_misses: int = 0
    vocoder_streams: int = 0
