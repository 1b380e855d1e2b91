"""OpenAI's `POST /v1/audio/speech`, and the list of models that Open WebUI asks for."""

from collections.abc import AsyncGenerator, AsyncIterator

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from streamtts.audio.containers import MEDIA_TYPES, contain
from streamtts.contract.speech import SpeechError
from streamtts.server.protocols.vendors import VendorRequest, audio_of, one_of, parse, speak
from streamtts.server.responses import TurnResponse
from streamtts.session.service import Service
from streamtts_client.messages import Speed

# The protocol has no field for the rate, so clients assume this one.
SAMPLE_RATE = 24_000
BIT_RATE = 64_000
# Clients require these counts, and nothing is billed here.
USAGE = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}


class _Speech(VendorRequest, kw_only=True):
    input: str
    instructions: str | None = None
    speed: Speed | None = None
    response_format: str | None = None
    stream_format: str | None = None


async def speech(request: Request) -> Response:
    service: Service = request.app.state.service
    body = parse(await request.body(), _Speech)
    format = one_of("response_format", body.response_format or "mp3", MEDIA_TYPES)
    stream_format = one_of("stream_format", body.stream_format or "audio", ("audio", "sse"))
    # Agents send instructions whatever the model, so one that cannot follow them is no reason to refuse.
    description = body.instructions if "description" in service.info.features else None
    options = body.turn_options(sample_rate=SAMPLE_RATE, speed=body.speed or 1.0, description=description or "")
    turn = speak(service, options, "openai", "input", body.input)
    file = contain(audio_of(turn), format, SAMPLE_RATE, options.encoding, BIT_RATE)
    if stream_format == "sse":
        return TurnResponse(turn, _events(file), "text/event-stream", {"Cache-Control": "no-cache"})
    return TurnResponse(turn, file, MEDIA_TYPES[format])


async def _events(file: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    began = False
    try:
        async for audio in file:
            began = True
            yield _event(type="speech.audio.delta", audio=audio)
    except SpeechError as error:
        # Raised as well, to break the connection: clients skip events that they do not know.
        if began:
            yield _event(type="error", error={"message": error.message, "code": error.code})
        raise
    yield _event(type="speech.audio.done", usage=USAGE)


def _event(**fields: object) -> bytes:
    return b"data: " + msgspec.json.encode(fields) + b"\n\n"


async def models(request: Request) -> Response:
    name = request.app.state.service.info.name
    return JSONResponse({"models": [{"id": name, "name": name}]})


routes: list[BaseRoute] = [Route("/v1/audio/speech", speech, methods=["POST"]), Route("/v1/audio/models", models)]
