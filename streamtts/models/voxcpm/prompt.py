"""The makers' prompt layouts, and their rule that Chinese is read one character at a time."""

import re
import unicodedata

import numpy as np

from streamtts.contract.speech import Reference
from streamtts.models.family import AUDIO, Prompt
from streamtts.models.tokenizer import RandomTokenizer, TextTokenizer

# The makers' code fixes these ids; it does not look them up.
AUDIO_START, REFERENCE_START, REFERENCE_END = 101, 103, 104
_CHINESE_WORD = re.compile(r"[\u4e00-\u9fff]{2,}")
_BRACKETS = str.maketrans("()（）", "    ")


class Prompter:
    def __init__(self, tokenizer: TextTokenizer | RandomTokenizer, patch_size: int) -> None:
        self.tokenizer, self.patch_size = tokenizer, patch_size
        vocabulary = tokenizer.plain.get_vocab() if isinstance(tokenizer, TextTokenizer) else {}
        self.characters = {
            token: [vocabulary[character] for character in word]
            for piece, token in vocabulary.items()
            if _CHINESE_WORD.fullmatch(word := piece.replace("▁", "")) and word in vocabulary
        }

    def tokenize(self, text: str) -> list[int]:
        tokens = self.tokenizer.encode(_tidy(text))
        return [part for token in tokens for part in self.characters.get(token, (token,))]

    def __call__(self, text: str, reference: Reference | None, description: str) -> Prompt:
        # The model takes brackets at the start for a description, and does not say what is in them.
        text, description = _as_speech(text), _tidy(description.translate(_BRACKETS))
        if description:
            text = f"({description}){text}"
        if reference is None:
            return Prompt([*self.tokenize(text), AUDIO_START])

        # An encoded clip holds two versions of each patch; generated speech holds one, which serves as both.
        sample, lead_in = reference.frames[:, : self.patch_size], reference.frames[:, -self.patch_size :]
        voice = [REFERENCE_START, *[AUDIO] * len(sample), REFERENCE_END]
        transcript = _as_speech(reference.text)
        if description or not transcript:  # speech that carries on from a clip cannot be given a style
            return Prompt([*voice, *self.tokenize(text), AUDIO_START], sample, len(voice))
        ids = [*voice, *self.tokenize(_join(transcript, text)), AUDIO_START, *[AUDIO] * len(lead_in)]
        return Prompt(ids, np.concatenate([sample, lead_in]), len(voice))


def _tidy(text: str) -> str:
    return " ".join(text.split())


def _as_speech(text: str) -> str:
    return _tidy(text.translate(_BRACKETS) if text.lstrip().startswith(("(", "（")) else text)


def _join(transcript: str, text: str) -> str:
    """The makers put nothing between the two. A space goes in only where two words would fuse."""
    last = transcript[-1]
    ends_in_word = unicodedata.category(last)[0] in "LMN" and not "\u2e80" <= last <= "\u9fff"
    return transcript + " " * ends_in_word + text
