"""The routes that list, store and delete named voices."""

from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, UploadFile
from starlette.endpoints import HTTPEndpoint
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from streamtts.link.errors import SpeechError
from streamtts.server.responses import error_response, unless_client_leaves
from streamtts.session.service import Service
from streamtts.session.voices.library import VoiceLibrary


class Voices(HTTPEndpoint):
    async def get(self, request: Request) -> Response:
        library: VoiceLibrary = request.app.state.service.voices
        return JSONResponse({"voices": [_describe(library, name) for name in await library.names()]})

    async def post(self, request: Request) -> Response:
        service: Service = request.app.state.service
        request.auth.check_manages()
        service.check_running()
        try:
            async with request.form(max_files=1, max_fields=16) as form:
                if not set(form) <= {"name", "audio", "text"}:
                    raise SpeechError("invalid_request", "the form has a field other than `name`, `audio` and `text`")
                name, text, upload = _field(form, "name"), _field(form, "text"), form.get("audio")
                if not isinstance(upload, UploadFile):
                    raise SpeechError("invalid_request", "`audio` must be a file in a multipart form")
                audio = await upload.read()
        except FormParserError:
            raise SpeechError("invalid_request", "the body is not a valid multipart form") from None
        encoded = await unless_client_leaves(request, service.voices.add(name, audio, text))
        facts = {"seconds": round(encoded.seconds, 3), "warnings": encoded.warnings}
        return JSONResponse(_describe(service.voices, name) | facts, 201)


async def delete(request: Request) -> Response:
    request.auth.check_manages()
    try:
        await request.app.state.service.voices.delete(request.path_params["name"])
    except SpeechError as error:
        response = error_response(error, request.scope)
        if error.code == "unknown_voice":
            response.status_code = 404
        return response
    return Response(status_code=204)


def _field(form: FormData, name: str) -> str:
    value = form.get(name, "")
    if not isinstance(value, str):
        raise SpeechError("invalid_request", f"`{name}` must be text, not a file")
    return value


def _describe(library: VoiceLibrary, name: str) -> dict[str, object]:
    return {"id": name, "name": name, "built_in": library.is_built_in(name)}


routes: list[BaseRoute] = [
    Route("/v1/audio/voices", Voices),
    Route("/v1/audio/voices/{name}", delete, methods=["DELETE"]),
]
