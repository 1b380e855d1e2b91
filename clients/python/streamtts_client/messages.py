"""The messages of the `/v1/tts` websocket, shared by the server and the SDK.

Text frames are JSON objects tagged on "type". A binary frame is `AUDIO_HEADER`, then whole mono samples.
Ranges are checked when a message is decoded or converted, not when a struct is built.
"""

import struct
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

AUDIO_HEADER = struct.Struct("<I")  # the turn's id

Encoding = Literal["pcm_s16le", "pcm_f32le", "mulaw", "alaw"]
Priority = Literal["live", "background"]
SAMPLE_BYTES: dict[str, int] = {"pcm_s16le": 2, "pcm_f32le": 4, "mulaw": 1, "alaw": 1}

# Every float has both bounds, which also refuses NaN and the infinities.
TurnId = Annotated[int, Meta(ge=0, le=2**32 - 1)]
SampleRate = Annotated[int, Meta(ge=8000, le=48000)]
Speed = Annotated[float, Meta(ge=0.25, le=4)]
Volume = Annotated[float, Meta(ge=0, le=4)]
Language = Annotated[str, Meta(pattern=r"^[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8}){0,4}\Z")]  # a BCP 47 tag
# A word or phrase as it is written, and what to say for it.
Phrase = Annotated[str, Meta(pattern=r"\S", max_length=100, description="text of 1 to 100 characters")]
Pronunciation = Annotated[str, Meta(max_length=200, description="text of up to 200 characters")]
Pronunciations = Annotated[dict[Phrase, Pronunciation], Meta(max_length=1000)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Temperature = Annotated[float, Meta(ge=0, le=2)]
TopK = Annotated[int, Meta(ge=0, le=2**31 - 1)]
TopP = Annotated[float, Meta(gt=0, le=1)]

# A seed that the server picks stays below this, so that JavaScript reads it exactly and can send it back.
PICKED_SEED_LIMIT = 2**53


class _FromClient(Struct, tag_field="type", tag=str.lower, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt option is refused rather than ignored."""


class _FromServer(Struct, tag_field="type", tag=str.lower):
    """Unknown fields are ignored, so that a newer server can add some."""


class Reference(Struct, forbid_unknown_fields=True):
    """A clip to clone: an audio file's bytes (base64 on the wire), and what is said in it."""

    audio: bytes
    text: str = ""


class Start(_FromClient):
    """Opens a turn. None takes the model's own value, or for `seed` a random one."""

    id: TurnId
    voice: str = "default"
    sample_rate: SampleRate | None = None
    encoding: Encoding = "pcm_s16le"
    speed: Speed = 1.0
    seed: Seed | None = None
    temperature: Temperature | None = None
    top_k: TopK | None = None
    top_p: TopP | None = None
    reference: Reference | None = None
    description: str = ""
    paced: bool = False
    logprobs: bool = False
    volume: Volume = 1.0
    language: Language | None = None
    pronunciations: Pronunciations = field(default_factory=dict)
    spell_out: bool = False
    priority: Priority = "live"


class Text(_FromClient):
    """Appended to the turn exactly as sent; may be a single LLM token."""

    id: TurnId
    text: str


class Flush(_FromClient):
    """Speak what is buffered. The turn stays open."""

    id: TurnId


class End(_FromClient):
    """No more text: speak the rest, then `Done`."""

    id: TurnId


class Cancel(_FromClient):
    """Stop now and drop the turn's queued audio."""

    id: TurnId


class Ready(_FromServer):
    """Sent once, on connect."""

    model: str
    sample_rate: int
    voices: list[str]
    features: list[str]
    limits: dict[str, Any]
    word_times: str = "estimated"  # or "attention", if they are read from the model


class Started(_FromServer):
    """Sent before the turn's first audio."""

    id: int
    sample_rate: int
    encoding: Encoding
    seed: int
    request_id: str = ""  # also in the turn's line of the server's log


class Word(Struct, frozen=True):
    """One of the caller's own words, with times in seconds of the turn's audio."""

    text: str
    start: float
    end: float


class Words(_FromServer):
    id: int
    words: list[Word]


class Codes(_FromServer):
    """Some steps of one segment, a row for each. Sent only if the turn asked for `logprobs`."""

    id: int
    codes: list[list[int]]
    logprobs: list[list[float]]
    forced: list[list[bool]] = []  # the code was imposed, not sampled
    segment: int = 0  # counts from 0 in each turn
    text: str = ""  # the segment's whole text, as the model was given it
    live_text: bool = False  # it was given a token with each frame, and not before the first


class Flushed(_FromServer):
    """Follows the audio of a `Flush`."""

    id: int


class Done(_FromServer):
    """The turn ended. Nothing follows for its id."""

    id: int
    reason: str  # "stop", "length" or "cancelled"; a newer server may have more
    audio_seconds: float
    engine_seconds: float


class Error(_FromServer):
    """The turn failed, or never opened. Nothing follows for its id, and the socket stays open."""

    id: int
    code: str
    message: str


class Rejected(_FromServer, omit_defaults=True):
    """One message was refused. Nothing ends."""

    code: str
    message: str
    id: int | None = None


ClientMessage = Start | Text | Flush | End | Cancel
ServerMessage = Ready | Started | Words | Codes | Flushed | Done | Error | Rejected
