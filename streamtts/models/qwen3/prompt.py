"""The makers' two layouts. Each position is the sum of a text part and a codec part. Both open with the voice:

    text part    instruction  role   pad        pad       bos
    codec part   -            -      language   speaker   pad

The text is the voice's transcript, the words to speak, and eos. The speech is the codec's bos, the voice's frames, and
then the frames that are drawn. The whole-text layout puts the text before the speech, each beside pads. The live
layout puts them side by side, a token with each frame, and pads the text once it has run out.

The instruction, the speaker, and the transcript with its frames are each there only if the voice has one.
"""

from typing import NamedTuple

import numpy as np

from streamtts.link.speech import Layout, VoicePrompt
from streamtts.models.prompt import Prompt
from streamtts.models.qwen3.config import BOOKS, Config
from streamtts.models.qwen3.embeddings import CONTROL, NOTHING
from streamtts.models.tokenizer import RandomTokenizer, TextTokenizer

DEFAULT_PRESET = "ryan"
NO_FRAMES = np.empty((0, BOOKS), np.int64)
# fmt: off
LANGUAGES = {
    "en": "english", "de": "german", "es": "spanish", "zh": "chinese", "cmn": "chinese", "ja": "japanese",
    "fr": "french", "ko": "korean", "ru": "russian", "it": "italian", "pt": "portuguese",
}
# fmt: on


class Opening(NamedTuple):
    """All that a prompt takes from the voice, the description and the language."""

    text: list[int]
    codes: list[int]
    vector: np.ndarray | None  # the speaker's codec part
    transcript: list[int]
    frames: np.ndarray


class Prompter:
    def __init__(self, tokenizer: TextTokenizer | RandomTokenizer, config: Config) -> None:
        self.tokenizer, self.talker = tokenizer, config["talker_config"]
        self.pad, self.bos, self.eos = (config[f"tts_{name}_token_id"] for name in ("pad", "bos", "eos"))
        self.user, self.assistant = (
            [config["im_start_token_id"], *tokenizer.encode(x)] for x in ("user\n", "assistant\n")
        )
        self.close = [config["im_end_token_id"], *tokenizer.encode("\n")]

        names = list(self.talker.get("spk_id") or ())
        self.voices = {name: VoicePrompt("", NO_FRAMES, preset=name) for name in names}
        if names:
            self.voices["default"] = self.voices.get(
                self.talker.get("default_speaker", DEFAULT_PRESET), self.voices[names[0]]
            )

    def __call__(
        self, text: str, voice: VoicePrompt | None, description: str, language: str | None, layout: Layout
    ) -> Prompt | None:
        """None while a growing text has fewer tokens than the prompt has places for."""
        opening, indent = self._opening(voice, description, language), len(text) - len(text.lstrip())
        spoken = self.tokenizer.settled(text.lstrip()) if layout == "growing" else self.tokenizer.split(text.strip())
        ids = [*opening.transcript, *spoken.ids, *[self.eos] * (layout != "growing")]
        speech_length, (pad, bos) = 1 + len(opening.frames), self._controls("pad", "bos")
        if layout == "growing" and len(ids) < speech_length:
            return None
        text_alone = len(ids) if layout == "whole" else 0
        length = text_alone + speech_length
        tokens = np.full((len(opening.text) + length, 1 + BOOKS), NOTHING)
        tokens[:, 0] = opening.text + (ids + [self.pad] * speech_length)[:length]
        speech_start = len(opening.text) + text_alone
        tokens[: speech_start + 1, 1] = [*opening.codes, *[pad] * text_alone, bos]
        tokens[speech_start + 1 :, 1:] = opening.frames
        text_start = len(opening.text) + len(opening.transcript)
        return Prompt(
            tokens=tokens,
            prefix=min(text_start, len(tokens)),
            vectors=None if opening.vector is None else opening.vector[None],
            vector_positions=() if opening.vector is None else [len(opening.text) - 2],
            lead_in=opening.frames if len(opening.frames) else None,
            text_start=text_start,
            text_ends=[indent + end for end in spoken.ends],
            layout=layout,
            live_ids=ids[length:],
        )

    def _opening(self, voice: VoicePrompt | None, description: str, language: str | None) -> Opening:
        if self.voices and not (voice and voice.preset):
            # A model with presets was trained on nothing else, and a preset needs no earlier speech to stay itself.
            voice = self.voices["default"]
        voice = voice or VoicePrompt("", NO_FRAMES)
        role = [*self.user, *self._tokens(description), *self.close] if description.strip() else []
        role += self.assistant
        tags = self._language_tags(language, voice.preset)
        if voice.preset or voice.vector is not None:
            tags.append(CONTROL + self.talker["spk_id"][voice.preset] if voice.preset else NOTHING)
        return Opening(
            text=[*role, *[self.pad] * len(tags), self.bos],
            codes=[*[NOTHING] * len(role), *tags, *self._controls("pad")],
            vector=voice.vector,
            transcript=self._tokens(voice.text) if voice.text else [],
            frames=voice.frames if voice.text else NO_FRAMES,  # a clip without its transcript gives only its vector
        )

    def _language_tags(self, tag: str | None, preset: str) -> list[int]:
        """With no tag, or one that the model does not know, it goes by the text."""
        first = (tag or "").lower().replace("_", "-").partition("-")[0]
        language = first if first in LANGUAGES.values() else LANGUAGES.get(first)  # the makers' API takes names
        if language in (None, "chinese") and preset:
            language = self.talker["spk_is_dialect"].get(preset) or language
        think, no_think, begin, end = self._controls("think", "nothink", "think_bos", "think_eos")
        code = self.talker["codec_language_id"].get(language)
        return [no_think, begin, end] if code is None else [think, begin, CONTROL + code, end]

    def _controls(self, *names: str) -> list[int]:
        return [CONTROL + self.talker[f"codec_{name}_id"] for name in names]

    def _tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(text.strip())
