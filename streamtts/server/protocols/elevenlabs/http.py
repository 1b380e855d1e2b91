"""The routes for speech: of one text or of a dialogue, whole or streamed, with or without times."""

import asyncio
import base64
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from streamtts.link.errors import SpeechError
from streamtts.server.protocols import bodies
from streamtts.server.protocols.elevenlabs.alignment import Characters, Pieces
from streamtts.server.protocols.elevenlabs.fields import Query, Speech
from streamtts.server.protocols.reading import parse, parse_query
from streamtts.server.protocols.vendors import Output, log_ignored
from streamtts.server.responses import TurnResponse
from streamtts.session.dialogue import Dialogue, Spoken
from streamtts.session.service import Service
from streamtts.session.turn import Turn
from streamtts_client.messages import Word, Words

# Every character gets times, spoken or not, and they may all be due in one reply.
MAX_TIMED_CHARS = 50_000


class _Line(msgspec.Struct):
    text: str
    voice_id: str


class _Dialogue(Speech, kw_only=True):
    inputs: Annotated[list[_Line], msgspec.Meta(min_length=1, max_length=1000)]
    settings: Any = None


class _Reading(NamedTuple):
    turn: Spoken
    output: Output
    text: str
    # What a reply with times says besides, of all that has been read since it was last called.
    extras: Callable[[], dict[str, object]] = dict


async def _text(request: Request, word_times: bool) -> _Reading:
    query, body = parse_query(request, Query), parse(await request.body(), Speech)
    text = body.text or ""
    _check_length(request, text, word_times)
    turn = bodies.speak(request, body.options(request, query, word_times=word_times), "text", text)
    return _Reading(turn, query.output, text)


async def _dialogue(request: Request, word_times: bool) -> _Reading:
    service: Service = request.app.state.service
    query, body = parse_query(request, Query), parse(await request.body(), _Dialogue)
    options, lines = body.options(request, query, word_times=word_times), body.inputs
    log_ignored("elevenlabs", body, "settings")
    _check_length(request, text := "".join(line.text for line in lines), word_times)
    for line in lines:
        bodies.check_speakable(request, options, "inputs.text", line.text)
        await service.voices.find(line.voice_id)
        await asyncio.sleep(0)

    def open_line(index: int) -> Turn:
        own = replace(options, voice=lines[index].voice_id, reference=None, is_sequel=index > 0)
        return bodies.open_turn(request, own, lines[index].text)

    dialogue, told = Dialogue(len(lines), open_line), 0
    edges = [0, *itertools.accumulate(len(line.text) for line in lines)]

    def segments() -> dict[str, object]:
        nonlocal told
        spans, told = dialogue.spans[told:], len(dialogue.spans)
        return {
            "voice_segments": [
                {
                    "voice_id": lines[span.line].voice_id,
                    "start_time_seconds": round(span.start_s, 3),
                    "end_time_seconds": round(span.end_s, 3),
                    "character_start_index": edges[span.line],
                    "character_end_index": edges[span.line + 1],
                    "dialogue_input_index": span.line,
                }
                for span in spans
            ]
        }

    return _Reading(dialogue, query.output, text, segments)


def _check_length(request: Request, text: str, word_times: bool) -> None:
    if word_times and len(text) > MAX_TIMED_CHARS:
        raise SpeechError("too_long", f"with timestamps, `text` takes at most {MAX_TIMED_CHARS} characters")
    if len(text) > (limit := request.app.state.service.config.limits.text_chars):
        raise SpeechError("too_long", f"a request takes at most {limit} characters (limits.text_chars)")


def _whole_with_times(request: Request, reading: _Reading) -> Response:
    turn, characters = reading.turn, Characters(reading.text)

    async def audio() -> AsyncIterator[bytes]:
        async for event in bodies.events_of(turn):
            if isinstance(event, Words):
                characters.add(event)
            elif isinstance(event, bytes):
                yield event

    async def body() -> AsyncGenerator[bytes, None]:
        """One JSON object, whose audio is never in memory all at once."""
        async with bodies.gathered(request, audio(), reading.output) as (_, blocks):
            yield b'{"audio_base64":"'
            for block in blocks:
                yield base64.b64encode(block)
        characters.finish()
        fields = _alignments(characters.take()) | reading.extras() | {"reason": turn.reason}
        yield b'",' + msgspec.json.encode(fields).removeprefix(b"{")

    response = TurnResponse(turn, body(), "application/json")
    response.stall_s = request.app.state.service.config.timeouts.stall_s
    return response


def _streamed_with_times(request: Request, reading: _Reading) -> Response:
    turn, pieces = reading.turn, Pieces(reading.output, reading.text)

    def line(audio: bytes, characters: list[Word], **fields: object) -> bytes:
        return msgspec.json.encode({"audio_base64": audio, **_alignments(characters), **fields}) + b"\n"

    async def lines() -> AsyncGenerator[bytes, None]:
        async for event in bodies.events_of(turn):
            for audio, characters in pieces.of(event):
                yield line(audio, characters, **reading.extras())
        if any((last := reading.extras()).values()) or turn.reason != "stop":
            yield line(b"", [], **last, reason=turn.reason)

    return TurnResponse(turn, lines(), "application/json")


def _alignments(characters: list[Word]) -> dict[str, object]:
    alignment = {
        "characters": [character.text for character in characters],
        "character_start_times_seconds": [character.start for character in characters],
        "character_end_times_seconds": [character.end for character in characters],
    }
    return dict.fromkeys(("alignment", "normalized_alignment"), alignment if characters else None)


def _route(
    path: str, read: Callable[[Request, bool], Awaitable[_Reading]], reply: Callable[[Request, _Reading], Response]
) -> Route:
    async def endpoint(request: Request) -> Response:
        return reply(request, await read(request, path.endswith("/with-timestamps")))

    return Route(path, endpoint, methods=["POST"])


_REPLIES: dict[str, Callable[[Request, _Reading], Response]] = {
    "": lambda request, reading: bodies.whole_file(request, reading.turn, reading.output),
    "/stream": lambda request, reading: bodies.streamed_file(reading.turn, reading.output),
    "/with-timestamps": _whole_with_times,
    "/stream/with-timestamps": _streamed_with_times,
}
routes = [
    _route(path + suffix, read, reply)
    for path, read in [("/v1/text-to-speech/{voice_id}", _text), ("/v1/text-to-dialogue", _dialogue)]
    for suffix, reply in _REPLIES.items()
]
