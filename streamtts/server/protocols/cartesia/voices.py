"""The routes for voices, and for a browser's token."""

from typing import Annotated

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from streamtts.link.errors import SpeechError
from streamtts.server import voices
from streamtts.server.keys import issue_token
from streamtts.server.protocols.reading import parse, parse_query

TOKEN_S = 300


class _VoicesQuery(msgspec.Struct):
    q: str = ""
    is_owner: bool | None = None
    limit: Annotated[int, msgspec.Meta(ge=1)] | None = None
    starting_after: str = ""
    ending_before: str = ""


class _TokenRequest(msgspec.Struct):
    expires_in: Annotated[int, msgspec.Meta(ge=0, le=3600)] | None = None
    grants: dict[str, bool | None] | None = None


async def list_voices(request: Request) -> Response:
    """In the order of their ids, so that a page may start after a voice that has since been deleted."""
    query = parse_query(request, _VoicesQuery)
    found = [
        x for x in sorted(await voices.listed(request.app.state.service.voices)) if query.q.lower() in x.title.lower()
    ]
    found = [voice for voice in found if voice.id > query.starting_after and query.is_owner is not voice.is_built_in]
    if query.ending_before:
        found = [voice for voice in found if voice.id < query.ending_before]
    page = found[-query.limit :] if query.ending_before and query.limit else found[: query.limit]
    return JSONResponse({"data": [_describe(voice) for voice in page], "has_more": len(page) < len(found)})


async def get_voice(request: Request) -> Response:
    return JSONResponse(_describe(await voices.named(request)))


async def clone_voice(request: Request) -> Response:
    voice, warnings = await voices.clone(request, "clip")
    return JSONResponse(_describe(voice) | {"user_id": "", "warnings": warnings})


async def delete_voice(request: Request) -> Response:
    await voices.remove(request)
    return Response(status_code=204)


async def access_token(request: Request) -> Response:
    body = parse(await request.body() or b"{}", _TokenRequest)
    if body.grants and not body.grants.get("tts"):
        raise SpeechError("invalid_request", "`grants` must have `tts`, since a token here is for speaking")
    token = issue_token(request.auth.key, TOKEN_S if body.expires_in is None else body.expires_in)
    return JSONResponse({"token": token}, headers={"Cache-Control": "no-store"})


def _describe(voice: voices.Listed) -> dict[str, object]:
    # The SDKs' type requires these, and a voice here has none of them.
    unknown = {"description": "", "tagline": "", "language": "en", "locales": [], "created_at": "1970-01-01T00:00:00Z"}
    shared = {"access": "public", "visibility": "all", "is_owner": not voice.is_built_in}
    return {"id": voice.id, "name": voice.title, **shared, **unknown}


routes = [
    Route("/voices", list_voices),
    Route("/voices/clone", clone_voice, methods=["POST"]),
    Route("/voices/{voice_id}", get_voice),
    Route("/voices/{voice_id}", delete_voice, methods=["DELETE"]),
    Route("/access-token", access_token, methods=["POST"]),
]
