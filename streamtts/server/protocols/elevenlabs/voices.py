"""The routes for voices, and for a browser's token."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from streamtts.server import voices
from streamtts.server.keys import issue_token
from streamtts.session.voices.library import VoiceLibrary

TOKEN_S = 15 * 60
# Clients read these to send them back. Only the speed has any effect.
SETTINGS = {"stability": 0.5, "similarity_boost": 0.75, "style": 0, "use_speaker_boost": True, "speed": 1}


async def list_voices(request: Request) -> Response:
    library: VoiceLibrary = request.app.state.service.voices
    search = request.query_params.get("search", "").lower()
    found = [voice for voice in await voices.listed(library) if search in voice.title.lower()]
    page = {"has_more": False, "total_count": len(found), "next_page_token": None}
    return JSONResponse({"voices": [_describe(voice) for voice in found], **page})


async def get_voice(request: Request) -> Response:
    return JSONResponse(_describe(await voices.named(request)))


async def get_settings(request: Request) -> Response:
    if request.path_params:
        await voices.named(request)
    return JSONResponse(SETTINGS)


async def add_voice(request: Request) -> Response:
    voice, warnings = await voices.clone(request, "files")
    return JSONResponse({"voice_id": voice.id, "requires_verification": False, "warnings": warnings})


async def delete_voice(request: Request) -> Response:
    await voices.remove(request)
    return JSONResponse({"status": "ok"})


async def single_use_token(request: Request) -> Response:
    token = issue_token(request.auth.key, TOKEN_S, once=True)
    return JSONResponse({"token": token}, headers={"Cache-Control": "no-store"})


def _describe(voice: voices.Listed) -> dict[str, object]:
    category = "premade" if voice.is_built_in else "cloned"
    return {"voice_id": voice.id, "name": voice.title, "category": category, "labels": {}, "settings": SETTINGS}


routes = [
    Route("/v1/voices", list_voices),
    Route("/v2/voices", list_voices),
    Route("/v1/voices/add", add_voice, methods=["POST"]),
    Route("/v1/voices/settings/default", get_settings),
    Route("/v1/voices/{voice_id}/settings", get_settings),
    Route("/v1/voices/{voice_id}", get_voice),
    Route("/v1/voices/{voice_id}", delete_voice, methods=["DELETE"]),
    Route("/v1/single-use-token/tts_websocket", single_use_token, methods=["POST"]),
]
