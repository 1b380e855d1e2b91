"""Uvicorn's HTTP protocol, with bounds on the size and the time of all that comes before a request is looked at."""

import asyncio
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamtts.link.errors import SpeechError
from streamtts.server.responses import openai_error
from streamtts.server.transport.acceptor import HEAD_S, Standing

# Of a request's line and headers, and likewise of whatever lies between the chunks of its body.
MAX_HEAD_BYTES = 32 << 10
MAX_PIPELINED = 16
_ERROR = SpeechError("too_large", f"a request's line and headers take at most {MAX_HEAD_BYTES} bytes")
_BODY = msgspec.json.encode({"error": openai_error(_ERROR)})
_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-type: application/json\r\n"
    b"content-length: %d\r\n\r\n%s" % (len(_BODY), _BODY)
)


class BoundedHttp(HttpToolsProtocol):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.since_s = self.loop.time()
        self._head_bytes = 0
        self._head_timer: asyncio.TimerHandle | None = None

    @property
    def standing(self) -> Standing:
        cycle = self.cycle
        if not cycle or cycle.response_complete or not cycle.scope.get("auth") or self.transport.is_closing():
            return Standing.STRANGER
        return Standing.UPLOADING if cycle.more_body else Standing.SERVED

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_timer = self.loop.call_later(HEAD_S, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_head_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # The rest of a body that has been refused counts as part of the next head.
        if not self._head_timer and self.cycle and self.cycle.response_complete:
            self._head_timer = self.loop.call_later(HEAD_S, self.transport.abort)
        while data and self in self.connections and not self.transport.is_closing():
            room = MAX_HEAD_BYTES - self._head_bytes
            part, data = data[:room], data[room:]
            self._head_bytes += len(part)
            super().data_received(part)
            if len(self.pipeline) > MAX_PIPELINED:
                self.transport.abort()
            elif self._head_bytes >= MAX_HEAD_BYTES and not self.transport.is_closing():
                self.transport.write(_TOO_LARGE)
                self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_bytes, self.since_s = 0, self.loop.time()
        self._stop_head_timer()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def _stop_head_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
