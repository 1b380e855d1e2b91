"""The four routes for speech, and the voices."""

import base64
from collections.abc import AsyncGenerator, AsyncIterator

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from streamtts.link.errors import SpeechError
from streamtts.server.protocols.bodies import events_of, gathered, speak, streamed_file, whole_file
from streamtts.server.protocols.elevenlabs.alignment import Characters, Pieces
from streamtts.server.protocols.elevenlabs.fields import Query, Speech
from streamtts.server.protocols.reading import parse, parse_query
from streamtts.server.protocols.vendors import Output, named_voice
from streamtts.server.responses import TurnResponse
from streamtts.session.turn import Turn
from streamtts.session.voices.library import VoiceLibrary
from streamtts_client.messages import Word, Words

# Every character gets times, spoken or not, and they may all be due in one reply.
MAX_TIMED_CHARS = 50_000


async def _speak(request: Request, *, word_times: bool) -> tuple[Turn, Output, str]:
    query, body = parse_query(request, Query), parse(await request.body(), Speech)
    text = body.text or ""
    if word_times and len(text) > MAX_TIMED_CHARS:
        raise SpeechError("too_long", f"with timestamps, `text` takes at most {MAX_TIMED_CHARS} characters")
    return speak(request, body.options(request, query, word_times=word_times), "text", text), query.output, text


async def convert(request: Request) -> Response:
    turn, output, _ = await _speak(request, word_times=False)
    return whole_file(request, turn, output)


async def stream(request: Request) -> Response:
    turn, output, _ = await _speak(request, word_times=False)
    return streamed_file(turn, output)


async def convert_with_timestamps(request: Request) -> Response:
    turn, output, text = await _speak(request, word_times=True)
    characters = Characters(text)

    async def audio() -> AsyncIterator[bytes]:
        async for event in events_of(turn):
            if isinstance(event, Words):
                characters.add(event)
            elif isinstance(event, bytes):
                yield event

    async def body() -> AsyncGenerator[bytes, None]:
        """One JSON object, whose audio is never in memory all at once."""
        async with gathered(request, audio(), output) as (_, blocks):
            yield b'{"audio_base64":"'
            for block in blocks:
                yield base64.b64encode(block)
        characters.finish()
        yield b'",' + msgspec.json.encode(_alignments(characters.take()) | {"reason": turn.reason}).removeprefix(b"{")

    response = TurnResponse(turn, body(), "application/json")
    response.stall_s = request.app.state.service.config.timeouts.stall_s
    return response


async def stream_with_timestamps(request: Request) -> Response:
    turn, output, text = await _speak(request, word_times=True)
    pieces = Pieces(output, text)

    async def lines() -> AsyncGenerator[bytes, None]:
        async for event in events_of(turn):
            for audio, characters in pieces.of(event):
                yield msgspec.json.encode({"audio_base64": audio, **_alignments(characters)}) + b"\n"
        if turn.reason != "stop":
            yield msgspec.json.encode({"audio_base64": "", **_alignments([]), "reason": turn.reason}) + b"\n"

    return TurnResponse(turn, lines(), "application/json")


def _alignments(characters: list[Word]) -> dict[str, object]:
    alignment = {
        "characters": [character.text for character in characters],
        "character_start_times_seconds": [character.start for character in characters],
        "character_end_times_seconds": [character.end for character in characters],
    }
    return dict.fromkeys(("alignment", "normalized_alignment"), alignment if characters else None)


async def list_voices(request: Request) -> Response:
    library: VoiceLibrary = request.app.state.service.voices
    search = request.query_params.get("search", "").lower()
    voices = [_voice(library, name) for name in await library.names() if search in name.lower()]
    return JSONResponse({"voices": voices, "has_more": False, "total_count": len(voices), "next_page_token": None})


async def get_voice(request: Request) -> Response:
    return JSONResponse(_voice(request.app.state.service.voices, await named_voice(request)))


def _voice(library: VoiceLibrary, name: str) -> dict[str, object]:
    category = "premade" if library.is_built_in(name) else "cloned"
    return {"voice_id": name, "name": name, "category": category, "labels": {}}
