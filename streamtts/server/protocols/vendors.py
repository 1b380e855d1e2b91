"""What other vendors' protocols have in common: fields of their requests, and parts of their replies."""

import contextlib
import functools
import logging
import re
from typing import Any, NamedTuple

import msgspec

from streamtts.server.protocols.reading import Base64Audio
from streamtts.session.audio.containers import Format
from streamtts.session.options import TurnOptions
from streamtts_client.messages import (
    Encoding,
    Language,
    Priority,
    Pronunciations,
    Reference,
    Seed,
    Temperature,
    TopK,
    TopP,
    Volume,
    Word,
    Words,
)

log = logging.getLogger(__name__)

# OpenAI's clients require these counts, and nothing is billed here.
USAGE = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
# The clients of vllm-omni and sglang-omni send these names in place of tags.
LANGUAGE_TAGS = {
    "chinese": "zh",
    "english": "en",
    "french": "fr",
    "german": "de",
    "italian": "it",
    "japanese": "ja",
    "korean": "ko",
    "portuguese": "pt",
    "russian": "ru",
    "spanish": "es",
}
# In lower case only, which spares the likes of <Enter> and List<String>.
_TAG = re.compile(r"</?[a-z][\w:-]*(?:\s[^<>]*)?/?>")


class Output(NamedTuple):
    """The audio that a client asks for, in the order of the arguments of `audio.containers`."""

    format: Format
    sample_rate: int
    encoding: Encoding = "pcm_s16le"
    bit_rate: int = 64_000


class VoiceId(msgspec.Struct):
    id: str


class _Reference(msgspec.Struct):
    audio: Base64Audio
    text: str | None = None


class VendorRequest(msgspec.Struct, kw_only=True):
    """The voice, and our own options. Clients send much that is no use here: unknown and null fields are ignored."""

    voice: str | VoiceId | None = None
    seed: Seed | None = None
    temperature: Temperature | None = None
    top_k: TopK | None = None
    top_p: TopP | None = None
    reference: _Reference | None = None
    volume: Volume | None = None
    language: Any = None
    pronunciations: Pronunciations | None = None
    spell_out: bool | None = None
    priority: Priority | None = None

    def turn_options(self, output: Output, *, normalizes: bool = False, **own: Any) -> TurnOptions:
        """`own` holds the options that the protocol has other fields for. Those that are None are left out.

        `normalizes` is the vendor's switch for text normalization. It serves any language there, and English here.
        """
        common: dict[str, Any] = {
            "voice": (self.voice.id if isinstance(self.voice, VoiceId) else self.voice) or None,
            "seed": self.seed,
            "temperature": self.temperature,
            "top_k": self.top_k,
            "top_p": self.top_p,
            "reference": self.reference and Reference(self.reference.audio.data, self.reference.text or ""),
            "volume": self.volume,
            "language": language_tag(self.language),
            "pronunciations": self.pronunciations,
            "priority": self.priority,
        }
        given = {name: value for name, value in (*common.items(), *own.items()) if value is not None}
        spell_out = normalizes and is_english(given.get("language", "en")) if self.spell_out is None else self.spell_out
        return TurnOptions(spell_out=spell_out, sample_rate=output.sample_rate, encoding=output.encoding, **given)


def language_tag(language: object) -> str | None:
    """A language is only a hint, so a value that names none, such as "Auto", is no reason to refuse."""
    if isinstance(language, str):
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(LANGUAGE_TAGS.get(language.lower(), language), Language)
    return None


def is_english(tag: str) -> bool:
    return tag.lower().partition("-")[0] == "en"


def plain_words(event: Words) -> list[Word]:
    """Agents take these words for what was heard, so tags and silent symbols are left out.

    Pipecat restores them from its own text, and would record twice an emoji that it was sent.
    """
    words = [Word(_without_tags(word.text), word.start, word.end) for word in event.words]
    return [word for word in words if any(map(str.isalnum, word.text)) or (word.text and word.end > word.start)]


def _without_tags(text: str) -> str:
    def gap(tag: re.Match[str]) -> str:
        return " " if text[: tag.start()][-1:].isalnum() and text[tag.end() :][:1].isalnum() else ""

    return _TAG.sub(gap, text).strip()


def log_ignored(protocol: str, request: object, *fields: str) -> None:
    """For fields that change the sound at the vendor's, and cannot here."""
    for field in fields:
        if getattr(request, field, None):
            _log_once(protocol, field)


@functools.cache
def _log_once(protocol: str, field: str) -> None:
    log.warning("a client sent `%s` in the %s protocol, which has no effect here; this is logged once", field, protocol)
