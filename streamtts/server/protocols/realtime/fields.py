"""What a client's events say. Whatever is not speech is refused as `unsupported`."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from streamtts.link.errors import SpeechError
from streamtts.server.protocols.reading import one_of
from streamtts.server.protocols.vendors import Output, VendorRequest, VoiceId
from streamtts_client.messages import Speed

Id = Annotated[str, Meta(max_length=512)]
Metadata = Annotated[
    dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]], Meta(max_length=16)
]
OUTPUTS = {
    "audio/pcm": Output("pcm", 24000),
    "audio/pcmu": Output("pcm", 8000, "mulaw"),
    "audio/pcma": Output("pcm", 8000, "alaw"),
}
# How Pipecat sets a style apart from its prompt to read aloud.
DELIVERY = "Delivery instructions:"


def not_speech(what: str) -> SpeechError:
    return SpeechError("unsupported", f"this server only reads text aloud, so it takes no {what}")


class Format(Struct, omit_defaults=True):
    type: str = ""
    rate: int | None = None

    @property
    def output(self) -> Output:
        output = OUTPUTS[one_of("format.type", self.type or "audio/pcm", OUTPUTS)]
        one_of("format.rate", self.rate or output.sample_rate, [output.sample_rate])
        return output


class AudioOutput(Struct):
    format: Format | None = None
    voice: Id | VoiceId | None = None
    speed: Speed | None = None


class Audio(Struct):
    output: AudioOutput | None = None


class _Part(Struct):
    type: str
    text: str | None = None


class Item(Struct):
    type: str = "message"
    id: Id | None = None
    role: str = "user"
    content: list[_Part] = []

    @property
    def text(self) -> str:
        """What is to be read, which a system message is not."""
        if self.type != "message":
            raise not_speech("item other than a `message`")
        if any(part.text is None for part in self.content):
            raise not_speech("content other than text")
        one_of("role", self.role, ("user", "assistant", "system"))
        return "" if self.role == "system" else " ".join(part.text or "" for part in self.content)


class Settings(VendorRequest, kw_only=True):
    """A session's, or a response's. The last three are a response's alone."""

    type: str | None = None
    output_modalities: list[str] | None = None
    instructions: str | None = None
    audio: Audio | None = None
    tools: Any = None
    input: list[Item] | None = None
    conversation: str | None = None
    metadata: Metadata | None = None

    def check_is_speech(self) -> None:
        if self.type not in (None, "realtime"):
            raise not_speech("session for transcription")
        if self.output_modalities is not None and "audio" not in self.output_modalities:
            raise not_speech("`output_modalities` without audio")
        if self.tools:
            raise not_speech("`tools`")


class Voicing(Struct, frozen=True):
    """How a response sounds."""

    format: Format
    voice: str = "marin"
    speed: float = 1.0
    delivery: str = ""

    def under(self, settings: Settings, max_delivery_chars: int) -> "Voicing":
        settings.check_is_speech()
        asked = (settings.audio and settings.audio.output) or AudioOutput()
        voice = asked.voice or settings.voice or self.voice
        format = asked.format or self.format
        delivery = (
            self.delivery if settings.instructions is None else settings.instructions.partition(DELIVERY)[2].strip()
        )
        if len(delivery) > max_delivery_chars:
            raise SpeechError(
                "too_long", f"a delivery takes at most {max_delivery_chars} characters (limits.description_chars)"
            )
        format = Format(format.type or "audio/pcm", format.output.sample_rate)
        return Voicing(
            format, (voice.id if isinstance(voice, VoiceId) else voice)[:512], asked.speed or self.speed, delivery
        )

    @property
    def shown(self) -> dict[str, object]:
        return {"output": {"format": self.format, "voice": self.voice, "speed": self.speed}}


class Envelope(Struct):
    """What can still be read of an event that is not valid as a whole."""

    event_id: Id | None = None


class ClientEvent(Envelope, kw_only=True):
    type: str
    session: Settings | None = None
    response: Settings | None = None
    item: Item | None = None
    response_id: Id | None = None
    item_id: Id | None = None
    audio_end_ms: Annotated[int, Meta(ge=0)] | None = None
