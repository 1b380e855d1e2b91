"""What the adapters for other vendors' protocols share: reading a request, and answering it with a file."""

from collections.abc import AsyncGenerator, Collection
from typing import Any, TypeVar

import msgspec
import numpy as np

from streamtts.audio.encodings import encode
from streamtts.contract.options import TurnOptions
from streamtts.contract.speech import SpeechError
from streamtts.server.protocols.mending import mend
from streamtts.session.service import Service
from streamtts.session.turn import Turn
from streamtts.text.english.alphabet import check_text
from streamtts_client.messages import Reference, Seed, Started, Temperature, TopK, TopP

T = TypeVar("T")
SILENCE_S = 0.1


class VoiceId(msgspec.Struct):
    id: str


class _Reference(msgspec.Struct):
    audio: bytes
    text: str | None = None


class VendorRequest(msgspec.Struct, kw_only=True):
    """The voice, and our own options. Clients send much that is no use here: unknown and null fields are ignored."""

    voice: str | VoiceId | None = None
    seed: Seed | None = None
    temperature: Temperature | None = None
    top_k: TopK | None = None
    top_p: TopP | None = None
    reference: _Reference | None = None

    def turn_options(self, **options: Any) -> TurnOptions:
        voice = self.voice.id if isinstance(self.voice, VoiceId) else self.voice
        return TurnOptions(
            voice=voice or "default",
            seed=self.seed,
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
            reference=Reference(self.reference.audio, self.reference.text or "") if self.reference else None,
            **options,
        )


def parse(data: str | bytes, kind: type[T], *, mended: bool = False) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        raise SpeechError("invalid_request", str(error)[:200]) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if not mended and (valid := mend(data)):
            return parse(valid, kind, mended=True)
        raise SpeechError("invalid_request", "the request is not valid JSON in UTF-8") from None


def one_of(field: str, value: Any, allowed: Collection[T]) -> T:
    if value not in allowed:
        raise SpeechError("invalid_request", f"`{field}` must be one of {', '.join(map(str, allowed))}")
    return value


def speak(service: Service, options: TurnOptions, protocol: str, field: str, text: str) -> Turn:
    """Opens a turn whose whole text is known."""
    if not text or text.isspace():
        raise SpeechError("invalid_request", f"`{field}` is blank")
    if len(text) <= service.config.limits.text_chars:
        # Once the reply has begun, a refusal could only break its body.
        check_text(text, service.info, service.config.pronunciations | options.pronunciations)
    turn = service.open(msgspec.structs.replace(options, word_times=False), protocol)
    turn.push(text)
    turn.end()
    return turn


async def audio_of(turn: Turn) -> AsyncGenerator[bytes, None]:
    spoke = False
    async for event in turn:
        if isinstance(event, bytes):
            spoke = True
            yield event
    if not spoke:
        yield silence(turn.started)


def silence(started: Started) -> bytes:
    """Stands for text with nothing to say, such as an emoji: players and LiveKit take no audio at all for a fault."""
    return encode(np.zeros(round(started.sample_rate * SILENCE_S), np.float32), started.encoding)
