"""Answers an HTTP request whose whole text is known: with a file as it is made, a whole file, or events."""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from streamtts.link.errors import SpeechError
from streamtts.server.middleware.request_ids import REQUEST_ID
from streamtts.server.protocol import SCOPE_KEY
from streamtts.server.protocols.vendors import Output
from streamtts.server.responses import TurnResponse
from streamtts.session.audio.containers import MEDIA_TYPES, AudioFile, contain
from streamtts.session.audio.encodings import encode
from streamtts.session.budget import Holding
from streamtts.session.dialogue import Spoken
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts.session.service import Service
from streamtts.session.text.precheck import check_text
from streamtts.session.turn import Turn
from streamtts_client.messages import Done, Started

SILENCE_S = 0.1
# A larger file waits on disk, so that a book takes no more memory than a sentence.
SPOOLED_BYTES = 1 << 20
# A multiple of 3, so that blocks in base64 can be joined.
BLOCK_BYTES = 3 << 14


def speak(request: Request, options: TurnOptions, field: str, text: str) -> Turn:
    check_speakable(request, options, field, text)
    return open_turn(request, options, text)


def check_speakable(request: Request, options: TurnOptions, field: str, text: str) -> None:
    """Once the reply has begun, a refusal could only break its body."""
    service: Service = request.app.state.service
    if not text or text.isspace():
        raise SpeechError("invalid_request", f"`{field}` is blank")
    if len(text) <= service.config.limits.text_chars:
        check_text(text, service.info, service.config.pronunciations | options.pronunciations)


def open_turn(request: Request, options: TurnOptions, text: str) -> Turn:
    service: Service = request.app.state.service
    turn = service.open(request.auth.claim(options, request.scope[REQUEST_ID]), request.scope[SCOPE_KEY].name)
    turn.push(text)
    turn.end()
    return turn


def silence(started: Started) -> bytes:
    """Stands for text with nothing to say, such as an emoji: players and LiveKit take no audio at all for a fault."""
    return encode(np.zeros(round(started.sample_rate * SILENCE_S), np.float32), started.encoding)


async def events_of(turn: Spoken) -> AsyncGenerator[Event, None]:
    """There is always some audio before `Done`."""
    spoke = False
    async for event in turn:
        spoke |= isinstance(event, bytes)
        if isinstance(event, Done) and not spoke:
            yield silence(turn.started)
        yield event


def audio_of(turn: Spoken) -> AsyncIterator[bytes]:
    return (event async for event in events_of(turn) if isinstance(event, bytes))


def streamed_file(turn: Spoken, output: Output) -> Response:
    return TurnResponse(turn, contain(audio_of(turn), *output), MEDIA_TYPES[output.format], _headers(output))


def whole_file(request: Request, turn: Spoken, output: Output) -> Response:
    async def body() -> AsyncGenerator[bytes, None]:
        async with gathered(request, audio_of(turn), output) as (size_bytes, blocks):
            response.headers["content-length"] = str(size_bytes)
            response.headers["x-finish-reason"] = turn.reason
            for block in blocks:
                yield block

    response = TurnResponse(turn, body(), MEDIA_TYPES[output.format], _headers(output))
    response.stall_s = request.app.state.service.config.timeouts.stall_s
    return response


def _headers(output: Output) -> dict[str, str]:
    """Raw audio has nowhere else to state its rate."""
    return {"x-sample-rate": str(output.sample_rate)} if output.format == "pcm" else {}


@contextlib.asynccontextmanager
async def gathered(
    request: Request, audio: AsyncIterator[bytes], output: Output
) -> AsyncIterator[tuple[int, Iterator[bytes]]]:
    """Waits for all the audio. Gives the size and the blocks of a file whose header states its length."""
    held = Holding(request.app.state.service.unsent, request.auth.key.name)
    file: Any
    try:
        with SpooledTemporaryFile(SPOOLED_BYTES) as file:
            with AudioFile(file, *output) as writer:
                async for chunk in audio:
                    writer.write(chunk)
                    held.resize(file.tell())
            size_bytes = file.seek(0, os.SEEK_END)
            file.seek(0)
            yield size_bytes, iter(lambda: file.read(BLOCK_BYTES), b"")
    finally:
        held.resize(0)


def event_stream(turn: Spoken, messages: AsyncIterator[str], error_message: Callable[[SpeechError], str]) -> Response:
    """Server-sent events. The first message must wait for the turn's first audio."""

    async def events() -> AsyncGenerator[bytes, None]:
        began = False
        try:
            async for message in messages:
                began = True
                yield f"data: {message}\n\n".encode()
        except SpeechError as error:
            # Raised as well, to break the connection: clients skip events that they do not know.
            if began:
                yield f"data: {error_message(error)}\n\n".encode()
            raise

    return TurnResponse(turn, events(), "text/event-stream", {"Cache-Control": "no-cache"})
