"""HTTP replies that the protocols share: errors, and a turn as a streamed body."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from streamtts.link.errors import SpeechError
from streamtts.server.protocol import SCOPE_KEY
from streamtts.session.dialogue import Spoken

T = TypeVar("T")
# Any other code is the request's fault: 400.
STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "stalled": 408,
    "too_large": 413,
    "internal": 500,
    "no_audio": 500,
    "overloaded": 503,
    "shutting_down": 503,
}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class BrokenBody(Exception):
    """Raised through the ASGI server so that it drops the connection, as a failure must not look like an end."""


def status_of(error: SpeechError) -> int:
    return STATUS.get(error.code, 400)


def openai_error(error: SpeechError) -> dict[str, object]:
    kind = "server_error" if status_of(error) >= 500 else "invalid_request_error"
    return {"message": error.message, "type": kind, "param": None, "code": error.code}


def error_response(error: SpeechError, scope: Scope) -> Response:
    """In OpenAI's shape, with the fields that the request's protocol adds."""
    status, protocol = status_of(error), scope.get(SCOPE_KEY)
    body = {"error": openai_error(error)}
    return JSONResponse(body | (protocol.error_fields(error) if protocol else {}), status, HEADERS.get(status))


async def refuse(error: SpeechError, scope: Scope, receive: Receive, send: Send) -> None:
    """Answers a request, or a websocket's handshake, with an error."""
    if scope["type"] == "http":
        await error_response(error, scope)(scope, receive, send)
    elif "websocket.http.response" in scope.get("extensions", {}):
        await WebSocket(scope, receive, send).send_denial_response(error_response(error, scope))
    else:
        await WebSocket(scope, receive, send).close(1008, error.code)


class TurnResponse(StreamingResponse):
    """Streams `body`, a generator that reads `turn`, and closes the turn if the client leaves.

    The status waits for the first chunk, so `body` should yield nothing before the turn's first audio. A
    SpeechError until then gets its own status; a later one breaks the connection.
    """

    # How long a chunk may wait for the client. None leaves that to the turn, which knows what is left to play.
    stall_s: float | None = None

    def __init__(
        self,
        turn: Spoken,
        body: AsyncGenerator[bytes, None],
        media_type: str,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(body, headers=headers, media_type=media_type)
        self._turn = turn
        self._body = body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self.listen_for_disconnect(receive))
        watcher.add_done_callback(lambda _: self._turn.close())
        try:
            async with aclosing(self._body):
                try:
                    first = await anext(self._body, b"")
                except SpeechError as error:
                    self._turn.fail(error.code, error.message)  # the body may have failed with its turn still open
                    await error_response(error, scope)(scope, receive, send)
                else:
                    await self._stream(first, send)
        finally:
            watcher.cancel()

    async def _stream(self, first: bytes, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": first, "more_body": True})
        try:
            async for chunk in self._body:
                async with asyncio.timeout(self.stall_s):
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except (SpeechError, TimeoutError):
            raise BrokenBody from None
        await send({"type": "http.response.body"})


async def unless_client_leaves(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """For a request whose body has been read, so that the next message can only say that its client has left."""
    tasks = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not tasks[0].done():
            raise ClientDisconnect
        return tasks[0].result()
    finally:
        for task in tasks:
            task.cancel()
