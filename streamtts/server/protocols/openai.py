"""OpenAI's `POST /v1/audio/speech` with what other servers have added to it, and Open WebUI's list of models."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from streamtts.link.errors import SpeechError
from streamtts.server.protocol import Protocol
from streamtts.server.protocols.bodies import audio_of, event_stream, speak, streamed_file, whole_file
from streamtts.server.protocols.connection import to_json
from streamtts.server.protocols.reading import Base64Audio, one_of, parse
from streamtts.server.protocols.vendors import USAGE, Output, VendorRequest, log_ignored
from streamtts.session.audio.containers import MEDIA_TYPES, contain
from streamtts.session.turn import Turn
from streamtts_client.messages import Reference, Speed, Volume

# The protocol has no field for the rate, so clients assume this one.
SAMPLE_RATE = 24_000


class _ListedReference(msgspec.Struct):
    """sglang-omni has four names for the clip."""

    data: Base64Audio | None = None
    audio_path: Base64Audio | None = None
    ref_audio: Base64Audio | None = None
    audio: Base64Audio | None = None
    text: str | None = None


class _Normalization(msgspec.Struct):
    normalize: bool | None = None


class _Speech(VendorRequest, kw_only=True):
    input: str
    instructions: str | None = None
    speed: Speed | None = None
    response_format: str | None = None
    stream_format: str | None = None
    # Kokoro-FastAPI's.
    stream: bool | None = None
    volume_multiplier: Volume | None = None
    normalization_options: _Normalization | None = None
    # vllm-omni's and sglang-omni's.
    ref_audio: Base64Audio | None = None
    ref_text: str | None = None
    references: list[_ListedReference] | None = None
    speaker: str | None = None
    # Clones from the clip alone.
    x_vector_only_mode: bool | None = None
    max_new_tokens: Any = None
    repetition_penalty: Any = None
    speaker_embedding: msgspec.Raw = msgspec.Raw(b"null")

    def cloned_voice(self) -> Reference | None:
        """A voice that cannot be cloned is refused, or the client would get another with no sign."""
        if self.speaker_embedding != msgspec.Raw(b"null"):
            raise SpeechError("unsupported", "`speaker_embedding` is not supported: send the clip as `ref_audio`")
        clips = [(x.data or x.audio_path or x.ref_audio or x.audio, x.text) for x in self.references or ()]
        if self.ref_audio and self.ref_audio.data:
            clips.append((self.ref_audio, self.ref_text))
        if len(clips) + bool(self.reference) > 1:
            raise SpeechError("invalid_request", "give one clip, in `ref_audio`, `references` or `reference`")
        if not clips:
            return None
        clip, text = clips[0]
        if clip is None:
            raise SpeechError("invalid_request", "an entry of `references` needs its clip, in `data` or `audio_path`")
        return Reference(clip.data, "" if self.x_vector_only_mode else text or self.ref_text or "")


async def speech(request: Request) -> Response:
    body = parse(await request.body(), _Speech)
    output = Output(one_of("response_format", body.response_format or "mp3", MEDIA_TYPES), SAMPLE_RATE)
    stream_format = one_of("stream_format", body.stream_format or "audio", ("audio", "sse"))
    # Agents send instructions whatever the model, and Home Assistant sends "None" when it has none.
    describes = "description" in request.app.state.service.info.features and body.instructions != "None"
    log_ignored("openai", body, "max_new_tokens", "repetition_penalty", *["instructions"] * (not describes))
    options = body.turn_options(
        output,
        voice=body.speaker or None,  # OpenAI's SDK insists on a `voice` too
        normalizes=bool(body.normalization_options and body.normalization_options.normalize),
        speed=body.speed,
        volume=body.volume_multiplier,
        reference=body.cloned_voice(),
        description=body.instructions if describes else None,
        word_times=False,
    )
    turn = speak(request, options, "input", body.input)
    if stream_format == "sse":
        return event_stream(turn, _events(turn, output), _error_event)
    return whole_file(request, turn, output) if body.stream is False else streamed_file(turn, output)


async def _events(turn: Turn, output: Output) -> AsyncIterator[str]:
    async for audio in contain(audio_of(turn), *output):
        yield to_json({"type": "speech.audio.delta", "audio": audio})
    yield to_json({"type": "speech.audio.done", "usage": USAGE, "reason": turn.reason})


def _error_event(error: SpeechError) -> str:
    return to_json({"type": "error", "error": {"message": error.message, "code": error.code}})


async def models(request: Request) -> Response:
    name = request.app.state.service.info.name
    return JSONResponse({"models": [{"id": name, "name": name}]})


PROTOCOL = Protocol(
    "openai",
    [Route("/v1/audio/speech", speech, methods=["POST"]), Route("/v1/audio/models", models)],
    key_header="authorization",
)
