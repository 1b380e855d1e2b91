"""The makers' whole-text layout. Each position is the sum of a text part and a codec part:

    text part    instruction  role   pad        pad       bos   transcript   text   eos   pad   pad
    codec part   -            -      language   speaker   pad   pad          pad    pad   bos   frames

The instruction, the speaker, and the transcript with its frames are each there only if the voice has one.
"""

import numpy as np

from streamtts.link.speech import VoicePrompt
from streamtts.models.family import AUDIO, Prompt
from streamtts.models.qwen3.config import BOOKS, Config
from streamtts.models.tokenizer import RandomTokenizer, TextTokenizer

# Among the codec parts, which are a prompt's `second_ids`: the place of the speaker's vector, and no part at all.
VECTOR, NOTHING = -2, -3
DEFAULT_PRESET = "ryan"
# fmt: off
LANGUAGES = {
    "en": "english", "de": "german", "es": "spanish", "zh": "chinese", "cmn": "chinese", "ja": "japanese",
    "fr": "french", "ko": "korean", "ru": "russian", "it": "italian", "pt": "portuguese",
}
# fmt: on


class Prompter:
    def __init__(self, tokenizer: TextTokenizer | RandomTokenizer, config: Config) -> None:
        self.tokenizer, self.talker = tokenizer, config["talker_config"]
        self.pad, self.bos, self.eos = (config[f"tts_{name}_token_id"] for name in ("pad", "bos", "eos"))
        self.user, self.assistant = (
            [config["im_start_token_id"], *tokenizer.encode(x)] for x in ("user\n", "assistant\n")
        )
        self.close = [config["im_end_token_id"], *tokenizer.encode("\n")]

        names = list(self.talker.get("spk_id") or ())
        self.voices = {name: VoicePrompt("", np.empty((0, BOOKS), np.int64), preset=name) for name in names}
        if names:
            self.voices["default"] = self.voices.get(DEFAULT_PRESET, self.voices[names[0]])

    def __call__(self, text: str, reference: VoicePrompt | None, description: str, language: str | None) -> Prompt:
        if self.voices and not (reference and reference.preset):
            # A model with presets was trained on nothing else, and a preset needs no earlier speech to stay itself.
            reference = self.voices["default"]
        preset, vector = (reference.preset, reference.vector) if reference else ("", None)
        # A clip without its transcript gives only its vector.
        transcript, frames = (reference.text, reference.frames) if reference and reference.text else ("", None)
        pad, bos = self._codes("pad", "bos")

        opening = [*self.user, *self._tokens(description), *self.close] if description.strip() else []
        opening += self.assistant
        tags = self._language_tags(language, preset)
        tags += [self.talker["spk_id"][preset]] if preset else [] if vector is None else [VECTOR]
        tokens, indent = self.tokenizer.split(text.strip()), len(text) - len(text.lstrip())
        known, spoken = [self.bos, *self._tokens(transcript)], [*tokens.ids, self.eos]
        prefix = len(opening + tags + known)
        heard = [] if frames is None else [AUDIO] * len(frames)
        return Prompt(
            ids=[*opening, *[self.pad] * len(tags), *known, *spoken, self.pad, *heard],
            second_ids=[*[NOTHING] * len(opening), *tags, *[pad] * len(known + spoken), bos, *heard],
            frames=frames,
            lead_in=frames,
            vector=vector,
            prefix=prefix,
            text_start=prefix,
            text_ends=[indent + end for end in tokens.ends],
        )

    def _language_tags(self, tag: str | None, preset: str) -> list[int]:
        """With no tag, or one that the model does not know, it goes by the text."""
        first = (tag or "").lower().replace("_", "-").partition("-")[0]
        language = first if first in LANGUAGES.values() else LANGUAGES.get(first)  # the makers' API takes names
        if language in (None, "chinese") and preset:
            language = self.talker["spk_is_dialect"].get(preset) or language
        think, no_think, begin, end = self._codes("think", "nothink", "think_bos", "think_eos")
        code = self.talker["codec_language_id"].get(language)
        return [no_think, begin, end] if code is None else [think, begin, code, end]

    def _codes(self, *names: str) -> list[int]:
        return [self.talker[f"codec_{name}_id"] for name in names]

    def _tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(text.strip())
