"""The two sockets: `stream-input`, for one turn, and `multi-stream-input`, for many."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import msgspec
from starlette.websockets import WebSocket

from streamtts.link.errors import SpeechError
from streamtts.server.protocols.connection import POLICY_VIOLATION, Connection, Frame
from streamtts.server.protocols.contexts import Context, ContextId, Contexts
from streamtts.server.protocols.elevenlabs.fields import Query, Speech, error_message
from streamtts.server.protocols.elevenlabs.keyless import ask_for_key
from streamtts.server.protocols.elevenlabs.replies import Replies
from streamtts.server.protocols.reading import parse, parse_query, salvage
from streamtts.server.responses import refuse


class _Envelope(msgspec.Struct):
    """What can still be read of a message that is not valid as a whole."""

    snake_id: ContextId = msgspec.field(default=None, name="context_id")
    camel_id: ContextId = msgspec.field(default=None, name="contextId")
    flush: Any = None
    close_context: Any = None

    @property
    def context_id(self) -> ContextId:
        return self.camel_id if self.snake_id is None else self.snake_id

    @property
    def more(self) -> bool:
        return not (self.flush or self.close_context)


class _Input(_Envelope):
    """All that is read of a context's later messages."""

    text: str | None = None
    flush: bool | None = None
    close_context: bool | None = None
    close_socket: bool | None = None


class _Socket(ABC):
    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket
        self._connection = Connection(websocket)
        self._contexts: Contexts[Replies] = Contexts(self._connection, self._report)

    async def run(self) -> None:
        websocket = self._websocket
        try:
            self._query = parse_query(websocket, Query)
            self._output = self._query.output
        except SpeechError as error:
            return await refuse(error, websocket.scope, websocket.receive, websocket.send)
        if websocket.auth or await ask_for_key(websocket, self._connection.unread):
            await self._connection.run(self._receive)

    def _receive(self, frame: Frame) -> None:
        if self._connection.closing:
            return
        try:
            message = parse(frame, _Input)
        except SpeechError as error:
            return self._refuse(salvage(frame, _Envelope) or _Envelope(), error)
        try:
            self._handle(message, frame)
        except SpeechError as error:
            self._refuse(message, error)

    def _open(self, context_id: ContextId, frame: Frame, on_done: Callable[[], None]) -> Context[Replies]:
        options = parse(frame, Speech).options(self._websocket, self._query, word_times=True)
        # LiveKit takes times to count from the start of the context, and adds no offset. Nothing else names it.
        is_livekit = self._query.sync_alignment and "aiohttp" in self._websocket.headers.get("user-agent", "")
        return self._contexts.open(
            context_id, options, Replies(context_id, self._output, on_done, by_chunk=not is_livekit)
        )

    def _report(self, context_id: ContextId, error: SpeechError) -> None:
        self._connection.send(error_message(context_id, error))

    @abstractmethod
    def _handle(self, message: _Input, frame: Frame) -> None: ...

    @abstractmethod
    def _refuse(self, message: _Envelope, error: SpeechError) -> None: ...


class _SingleSocket(_Socket):
    """It closes when its turn ends, which is what ElevenLabs' SDK waits for."""

    def _handle(self, message: _Input, frame: Frame) -> None:
        context = self._contexts.get(None) or self._open(None, frame, self._connection.close)
        context.push(message.text or "")
        if message.text == "":
            context.end()
        elif message.flush:
            context.flush()

    def _refuse(self, message: _Envelope, error: SpeechError) -> None:
        self._contexts.fail(None, error, more=False)

    def _report(self, context_id: ContextId, error: SpeechError) -> None:
        super()._report(context_id, error)
        self._connection.close(POLICY_VIOLATION, error.code)


class _MultiSocket(_Socket):
    def _handle(self, message: _Input, frame: Frame) -> None:
        if not self._contexts.drops(message.context_id, more=message.more):
            self._feed(message, frame)
        if message.close_socket:
            for context in self._contexts:
                context.end()
            self._connection.close()

    def _feed(self, message: _Input, frame: Frame) -> None:
        context = self._contexts.get(message.context_id)
        if message.text and (context is None or context.ended):
            context = self._open(message.context_id, frame, lambda: None)
            context.more = False
        elif context is None:  # a keepalive, or the close of a context that has just ended
            return
        if message.text and not message.text.isspace():
            context.more = message.more
        context.push(message.text or "")
        if message.flush:
            context.more = False
            context.flush()
        if message.close_context:
            self._close(message.context_id, context)

    def _close(self, context_id: ContextId, context: Context[Replies]) -> None:
        """One message means both "that is all" and "stop". What has been flushed is finished, unless it comes twice."""
        if context.ended or (context.more and not context.flushes):
            self._contexts.cancel(context_id)
            self._connection.send(context.replies.final("cancelled"))
        else:
            context.stops_when_flushed = context.more
            context.end()

    def _refuse(self, message: _Envelope, error: SpeechError) -> None:
        self._contexts.fail(message.context_id, error, more=message.more)


async def stream_input(websocket: WebSocket) -> None:
    await _SingleSocket(websocket).run()


async def multi_stream_input(websocket: WebSocket) -> None:
    await _MultiSocket(websocket).run()
