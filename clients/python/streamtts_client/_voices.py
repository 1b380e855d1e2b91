"""The server's voice routes."""

import asyncio
import http.client
import secrets
from ssl import SSLContext
from typing import TypeVar
from urllib.parse import quote

import msgspec

from streamtts_client._endpoint import DEFAULT_URL, Endpoint
from streamtts_client._errors import ConnectionLostError, TTSError

TIMEOUT_S = 120
T = TypeVar("T")


class Voice(msgspec.Struct):
    """The clip's `seconds`, and any `warnings` on it, come only from `Voices.add`."""

    name: str
    built_in: bool
    seconds: float | None = None
    warnings: list[str] = []


class _Listing(msgspec.Struct):
    voices: list[Voice]


class Voices:
    """Lists, adds and deletes a server's voices. It needs no open connection."""

    def __init__(self, url: str = DEFAULT_URL, *, api_key: str | None = None, ssl: SSLContext | None = None) -> None:
        self._endpoint = Endpoint(url, api_key, ssl)

    async def add(self, name: str, audio: bytes, text: str = "") -> Voice:
        """Stores or replaces a voice from an audio file's bytes and their transcript."""
        boundary = secrets.token_hex(16)
        fields = {'name="name"': name.encode(), 'name="text"': text.encode(), 'name="audio"; filename="clip"': audio}
        body = b"".join(
            f"--{boundary}\r\nContent-Disposition: form-data; {field}\r\n\r\n".encode() + value + b"\r\n"
            for field, value in fields.items()
        )
        body += f"--{boundary}--\r\n".encode()
        reply = await asyncio.to_thread(self._request, "POST", "", body, f"multipart/form-data; boundary={boundary}")
        return self._parse(reply, Voice)

    async def list(self) -> list[Voice]:
        """The built-in voices, then the stored ones."""
        reply = await asyncio.to_thread(self._request, "GET")
        return self._parse(reply, _Listing).voices

    async def delete(self, name: str) -> None:
        await asyncio.to_thread(self._request, "DELETE", "/" + quote(name, safe=""))

    def _parse(self, reply: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(reply, type=kind)
        except msgspec.DecodeError:
            raise ConnectionLostError("connection", f"{self._endpoint.host} is not a streamtts server") from None

    def _request(self, method: str, path: str = "", body: bytes | None = None, form: str | None = None) -> bytes:
        endpoint = self._endpoint
        headers = endpoint.headers | ({"Content-Type": form} if form else {})
        connection = (
            http.client.HTTPSConnection(endpoint.host, timeout=TIMEOUT_S, context=endpoint.ssl)
            if endpoint.ssl
            else http.client.HTTPConnection(endpoint.host, timeout=TIMEOUT_S)
        )
        try:
            connection.request(method, f"{endpoint.prefix}/v1/audio/voices{path}", body, headers)
            response = connection.getresponse()
            content = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise ConnectionLostError("connection", f"no answer from {endpoint.host}: {error}") from error
        finally:
            connection.close()
        if response.status >= 300:
            raise TTSError.from_response(response.status, content)
        return content
