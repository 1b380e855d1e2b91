"""The makers' prompt layouts, and their rule that Chinese is read one character at a time."""

import re
import unicodedata

import numpy as np

from streamtts.link.speech import VoicePrompt
from streamtts.models.prompt import AUDIO, Prompt
from streamtts.models.tokenizer import RandomTokenizer, TextTokenizer, Tokens

# The makers' code fixes these ids; it does not look them up.
AUDIO_START, REFERENCE_START, REFERENCE_END = 101, 103, 104
# Speech that carries on from a clip is decoded after this much of the clip, as by the makers' `generate`.
PRIMING_PATCHES = 3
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
        return self._split(text).ids

    def __call__(self, text: str, reference: VoicePrompt | None, description: str) -> Prompt:
        # The model takes brackets at the start for a description, and does not say what is in them.
        said, description = _as_speech(text), _tidy(description.translate(_BRACKETS))
        whole = f"({description}){said}" if description else said
        voice, frames, lead_in_places, priming = [], None, [], None
        if reference is not None:
            # An encoded clip holds two versions of each patch; generated speech holds one, which serves as both.
            frames, lead_in = reference.frames[:, : self.patch_size], reference.frames[:, -self.patch_size :]
            voice = [REFERENCE_START, *[AUDIO] * len(frames), REFERENCE_END]
            transcript = _as_speech(reference.text)
            if transcript and not description:  # speech that carries on from a clip cannot be given a style
                whole, frames = _join(transcript, said), np.concatenate([frames, lead_in])
                lead_in_places, priming = [AUDIO] * len(lead_in), lead_in[-PRIMING_PATCHES:]
        tokens = self._split(whole)
        # Counted from the end, since a description or a transcript comes before the text.
        ends = [end - len(whole) + len(text) for end in tokens.ends if end > len(whole) - len(said)]
        ids, text_start = [*voice, *tokens.ids, AUDIO_START, *lead_in_places], len(voice) + len(tokens.ids) - len(ends)
        prefix = text_start if lead_in_places else len(voice)  # a transcript is part of the voice; a description is not
        return Prompt(
            tokens=np.array(ids)[:, None],
            prefix=prefix,
            vectors=frames,
            vector_positions=[position for position, token in enumerate(ids) if token == AUDIO],
            lead_in=priming,
            text_start=text_start,
            text_ends=ends,
        )

    def _split(self, text: str) -> Tokens:
        tokens = Tokens([], [])
        for token, end in zip(*self.tokenizer.split(_tidy(text))):
            parts = self.characters.get(token, (token,))
            tokens.ids.extend(parts)
            tokens.ends.extend(range(end - len(parts) + 1, end + 1))
        return tokens


def _tidy(text: str) -> str:
    return " ".join(text.split())


def _as_speech(text: str) -> str:
    return _tidy(text.translate(_BRACKETS) if text.lstrip().startswith(("(", "（")) else text)


def _join(transcript: str, text: str) -> str:
    """The makers put nothing between the two. A space goes in only where two words would fuse."""
    last = transcript[-1]
    ends_in_word = unicodedata.category(last)[0] in "LMN" and not "\u2e80" <= last <= "\u9fff"
    return transcript + " " * ends_in_word + text
