"""Uvicorn's websocket protocol, with bounds on the two things that it would buffer without any."""

import asyncio
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from streamtts.link.errors import SpeechError
from streamtts.session.budget import Budget, Holding

MAX_UNREAD_PONGS = 256
# What asyncio takes for plain TCP. Under TLS it would take 512 KB, out of the reach of a cancel.
WRITE_BUFFER_BYTES = 64 << 10
TRY_AGAIN_LATER = 1013


class BoundedWebSocket(WebSocketsSansIOProtocol):
    def __init__(self, budget: Budget, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._unfinished_message = Holding(budget)
        self._unread_pongs = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)

    def connection_lost(self, exc: Exception | None) -> None:
        self._unfinished_message.resize(0)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        try:
            self._unfinished_message.grow(len(data))
        except SpeechError as error:
            self.conn.fail(TRY_AGAIN_LATER, error.message)
            self.handle_parser_exception()
        else:
            super().data_received(data)

    def send_receive_event_to_app(self) -> None:
        self._unfinished_message.resize(0)
        super().send_receive_event_to_app()

    def handle_ping(self) -> None:
        self._unread_pongs = self._unread_pongs + 1 if self.transport.get_write_buffer_size() else 0
        if self._unread_pongs > MAX_UNREAD_PONGS:
            self.transport.abort()
        elif not self.transport.is_closing():
            super().handle_ping()
