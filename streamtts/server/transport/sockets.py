"""Uvicorn's websocket protocol, with bounds on what it would buffer without any."""

import asyncio
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

from streamtts.link.errors import SpeechError
from streamtts.server.transport.acceptor import Standing
from streamtts.session.budget import Budget, Holding
from streamtts.session.resources import BYTES_PER_REST, UNPACED_BYTES
from streamtts.session.service import Service

MAX_UNREAD_PONGS = 256
# What asyncio takes for plain TCP. Under TLS it would take 512 KB, out of the reach of a cancel.
WRITE_BUFFER_BYTES = 64 << 10
# The most that a socket may send ahead of its key. It is no part of the budget, which is for clients.
KEYLESS_BYTES = 512 << 10
# What Python takes to hold one fragment of a message, besides its data.
FRAGMENT_BYTES = 64
TRY_AGAIN_LATER = 1013
PART_BYTES = 8 << 10


class BoundedWebSocket(WebSocketsSansIOProtocol):
    def __init__(self, service: Service, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.since_s = self.loop.time()
        self._service, self._has_key = service, False
        # Of messages that are arriving, or that the app has yet to take.
        self._unread = Holding(Budget("the first message must hold the key", KEYLESS_BYTES))
        self._new_fragments = self._unread_pongs = 0
        self._unparsed, self._unpaced_bytes = bytearray(), 0
        self._resting: asyncio.Task[None] | None = None

    @property
    def standing(self) -> Standing:
        return Standing.SERVED if self._caller and not self.close_sent else Standing.STRANGER

    @property
    def _caller(self) -> Any:
        return getattr(self, "scope", {}).get("auth")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)

    def connection_lost(self, exc: Exception | None) -> None:
        self._unread.resize(0)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if not self._has_key and self._caller:
            self._has_key, self._unread = True, Holding(self._service.input, self._caller.key.name)
        try:
            self._unread.grow(len(data) + FRAGMENT_BYTES * self._new_fragments)
        except SpeechError as error:
            self.conn.fail(TRY_AGAIN_LATER, error.message)
            self.handle_parser_exception()
        else:
            self._new_fragments = 0
            self._unparsed += data
            self._parse()

    async def receive(self) -> Any:
        message = await self.queue.get()
        if self.queue.empty():
            self._unread.resize(min(self._unread.size_bytes, len(self._unparsed)))
            self._parse()
        return message

    def _parse(self) -> None:
        """One read may hold thousands of frames. They are parsed a few at a time, as the app takes them."""
        while self._unparsed and self._wants_frames and not self._resting:
            part = bytes(self._unparsed[:PART_BYTES])
            del self._unparsed[:PART_BYTES]
            super().data_received(part)
            # Frames that make no message, such as pings, are held too, so this paces them as well.
            self._unpaced_bytes += len(part) * (self._unread.size_bytes > UNPACED_BYTES)
            if self._unpaced_bytes >= BYTES_PER_REST:
                self._resting = self.loop.create_task(self._rest_and_parse())
        self.read_paused = bool(self._unparsed or self._resting) or not self._wants_frames
        if not self.transport.is_closing():
            (self.transport.pause_reading if self.read_paused else self.transport.resume_reading)()

    async def _rest_and_parse(self) -> None:
        await self._service.rest()
        self._resting, self._unpaced_bytes = None, 0
        self._parse()

    @property
    def _wants_frames(self) -> bool:
        return (self.queue.empty() or self.close_sent) and not self.transport.is_closing()

    async def send(self, message: Any) -> None:
        await super().send(message)
        if message["type"] == "websocket.close":  # the app reads no more, and the client's reply must be found
            self._parse()

    # The parser keeps its last frame until the next is whole, which on an idle socket is for ever.

    def handle_text(self, event: Frame) -> None:
        super().handle_text(event)
        event.data = b""

    def handle_bytes(self, event: Frame) -> None:
        super().handle_bytes(event)
        event.data = b""

    def handle_cont(self, event: Frame) -> None:
        self._new_fragments += 1
        super().handle_cont(event)
        event.data = b""

    def handle_ping(self) -> None:
        self._unread_pongs = self._unread_pongs + 1 if self.transport.get_write_buffer_size() else 0
        if self._unread_pongs > MAX_UNREAD_PONGS:
            self.transport.abort()
        elif not self.transport.is_closing():
            super().handle_ping()
