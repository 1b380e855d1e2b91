"""The routes that list, store and delete named voices, and what the vendors' routes for voices share with them."""

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.endpoints import HTTPEndpoint
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from streamtts.link.errors import SpeechError
from streamtts.server.responses import error_response, unless_client_leaves
from streamtts.session.service import Service
from streamtts.session.voices.library import VoiceLibrary

MAX_FILES, MAX_FIELDS, MAX_TITLE_CHARS = 25, 16, 200
OWN_FIELDS = {"name", "audio", "text"}
# Of vllm-omni and sglang-omni. The last two are not kept.
OMNI_FIELDS = {"name", "audio_sample", "ref_text", "consent", "speaker_description"}


class Listed(NamedTuple):
    id: str
    title: str
    is_built_in: bool


class Upload(NamedTuple):
    texts: dict[str, str]
    # The first file, and the name of each file's field.
    audio: bytes
    media_type: str
    files: list[str]

    def check_has_clip(self, field: str) -> None:
        if "name" in self.files:
            raise SpeechError("invalid_request", "`name` must be text, not a file")
        if set(self.files) != {field}:
            raise SpeechError("invalid_request", f"`{field}` must be the file of a multipart form")


class Voices(HTTPEndpoint):
    async def get(self, request: Request) -> Response:
        library: VoiceLibrary = request.app.state.service.voices
        voices = [_describe(library, name) for name in await library.names()]
        return JSONResponse({"voices": voices, "uploaded_voices": [x for x in voices if not x["built_in"]]})

    async def post(self, request: Request) -> Response:
        library: VoiceLibrary = request.app.state.service.voices
        upload = await _read_upload(request, max_files=1)
        if "speaker_embedding" in upload.texts:
            raise SpeechError("unsupported", "`speaker_embedding` is not supported: send the clip as `audio_sample`")
        is_omni = upload.files == ["audio_sample"]
        if not upload.texts.keys() <= (OMNI_FIELDS if is_omni else OWN_FIELDS):
            raise SpeechError("invalid_request", "the form has a field other than `name`, `audio` and `text`")
        upload.check_has_clip("audio_sample" if is_omni else "audio")
        name, text = upload.texts.get("name", ""), upload.texts.get("ref_text" if is_omni else "text", "")
        encoded = await unless_client_leaves(request, library.add(name, upload.audio, text))
        voice = _describe(library, name) | {"seconds": round(encoded.seconds, 3), "warnings": encoded.warnings}
        if not is_omni:
            return JSONResponse(voice, 201)
        voice |= {"consent": upload.texts.get("consent", ""), "created_at": int(time.time())}
        voice |= {"file_size": len(upload.audio), "mime_type": upload.media_type}
        return JSONResponse(voice | {"success": True, "voice": voice})  # sglang-omni's shape, and vllm-omni's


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


async def listed(library: VoiceLibrary) -> list[Listed]:
    return [Listed(name, title, library.is_built_in(name)) for name, title in (await library.titles()).items()]


async def named(request: Request) -> Listed:
    """The voice that would speak for the id in the path, which may be an alias or a vendor's stock voice."""
    library: VoiceLibrary = request.app.state.service.voices
    with _as_not_found():
        name = await library.find(voice_id := request.path_params["voice_id"])
        return Listed(voice_id, await library.title(name), library.is_built_in(name))


async def clone(request: Request, field: str) -> tuple[Listed, list[str]]:
    """As the vendors do it: any text is a name, and each upload gets an id of its own. Also returns the warnings."""
    service: Service = request.app.state.service
    upload = await _read_upload(request, MAX_FILES)
    upload.check_has_clip(field)
    title, text = upload.texts.get("name", "").strip(), upload.texts.get("text", "")
    if not 0 < len(title) <= MAX_TITLE_CHARS:
        raise SpeechError("invalid_request", f"`name` must be 1 to {MAX_TITLE_CHARS} characters")
    if service.info.needs_transcript and not text.strip():
        how = "add it to the form as `text`, with `extra_body` or `additional_body_parameters` in the vendor's SDK"
        raise SpeechError("bad_reference", f"the model '{service.info.name}' needs the clip's transcript: {how}")
    name = f"{'-'.join(re.findall('[a-z0-9]+', title.lower()))[:40] or 'voice'}-{secrets.token_hex(5)}"
    encoded = await unless_client_leaves(request, service.voices.add(name, upload.audio, text, title))
    return Listed(name, title, False), [*encoded.warnings, *["Only the first file was used."] * (len(upload.files) > 1)]


async def remove(request: Request) -> None:
    request.auth.check_manages()
    with _as_not_found():
        await request.app.state.service.voices.delete(request.path_params["voice_id"])


async def _read_upload(request: Request, max_files: int) -> Upload:
    request.auth.check_manages()
    request.app.state.service.check_running()
    try:
        async with request.form(max_files=max_files, max_fields=MAX_FIELDS) as form:
            texts = {name: value for name, value in form.items() if isinstance(value, str)}
            files = [(name, value) for name, value in form.multi_items() if isinstance(value, UploadFile)]
            audio, media_type = (await files[0][1].read(), files[0][1].content_type) if files else (b"", None)
    except FormParserError:
        raise SpeechError("invalid_request", "the body is not a valid multipart form") from None
    return Upload(texts, audio, media_type or "", [name for name, _ in files])


@contextmanager
def _as_not_found() -> Iterator[None]:
    try:
        yield
    except SpeechError as error:
        raise SpeechError("not_found" if error.code == "unknown_voice" else error.code, error.message) from None


def _describe(library: VoiceLibrary, name: str) -> dict[str, object]:
    return {"id": name, "name": name, "built_in": library.is_built_in(name)}


routes: list[BaseRoute] = [
    Route("/v1/audio/voices", Voices),
    Route("/v1/audio/voices/{name}", delete, methods=["DELETE"]),
]
