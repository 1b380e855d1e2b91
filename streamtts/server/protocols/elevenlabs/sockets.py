"""The two sockets: `stream-input`, for one turn, and `multi-stream-input`, for many."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from starlette.websockets import WebSocket

from streamtts.link.errors import SpeechError
from streamtts.server.protocols.connection import POLICY_VIOLATION, Connection, Frame, to_json
from streamtts.server.protocols.contexts import Context, ContextId, Contexts
from streamtts.server.protocols.elevenlabs.alignment import Pieces
from streamtts.server.protocols.elevenlabs.fields import Query, Speech, error_message
from streamtts.server.protocols.elevenlabs.keyless import ask_for_key
from streamtts.server.protocols.reading import parse, parse_query, salvage
from streamtts.server.responses import refuse
from streamtts.session.playout import Event
from streamtts_client.messages import Done, Word


class _Envelope(msgspec.Struct):
    """What can still be read of a message that is not valid as a whole."""

    context_id: ContextId = None
    flush: Any = None
    close_context: Any = None

    @property
    def more(self) -> bool:
        return not (self.flush or self.close_context)


class _Input(_Envelope):
    """All that is read of a context's later messages."""

    text: str | None = None
    flush: bool | None = None
    close_context: bool | None = None
    close_socket: bool | None = None


class _Replies:
    def __init__(self, context_id: ContextId, pieces: Pieces, on_done: Callable[[], None]) -> None:
        self._id, self._pieces, self._on_done = context_id, pieces, on_done
        self._aligned_s = 0.0

    def to(self, event: Event) -> Iterator[str]:
        for audio, characters in self._pieces.of(event):
            # Pipecat reads the first, and adds the end of the one before. LiveKit reads the second, and adds nothing.
            times = {
                "alignment": _alignment(characters, self._aligned_s),
                "normalizedAlignment": _alignment(characters),
            }
            self._aligned_s = characters[-1].end if characters else self._aligned_s
            yield to_json({"audio": audio, "isFinal": None, **times, "contextId": self._id})
        if isinstance(event, Done):
            yield self.final(event.reason)
            self._on_done()

    def final(self, reason: str) -> str:
        """A message of its own, since Pipecat drops audio that comes with it."""
        empty = dict.fromkeys(("audio", "alignment", "normalizedAlignment"))
        return to_json({**empty, "isFinal": True, "reason": reason, "contextId": self._id})


def _alignment(characters: list[Word], since_s: float = 0.0) -> dict[str, object] | None:
    alignment: dict[str, object] = {
        "chars": [character.text for character in characters],
        "charStartTimesMs": [round((character.start - since_s) * 1000) for character in characters],
        "charDurationsMs": [round((character.end - character.start) * 1000) for character in characters],
    }
    return alignment if characters else None


class _Socket(ABC):
    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket
        self._connection = Connection(websocket)
        self._contexts: Contexts[_Replies] = Contexts(self._connection, self._report)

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

    def _open(self, context_id: ContextId, frame: Frame, on_done: Callable[[], None]) -> Context[_Replies]:
        options = parse(frame, Speech).options(self._websocket, self._query, word_times=True)
        return self._contexts.open(context_id, options, _Replies(context_id, Pieces(self._output), on_done))

    def _report(self, context_id: ContextId, error: SpeechError) -> None:
        self._connection.send(error_message(context_id, error))

    @abstractmethod
    def _handle(self, message: _Input, frame: Frame) -> None: ...

    @abstractmethod
    def _refuse(self, message: _Envelope, error: SpeechError) -> None: ...


class _SingleSocket(_Socket):
    """It closes when its turn ends, which is what ElevenLabs' SDK waits for."""

    def _handle(self, message: _Input, frame: Frame) -> None:
        context = self._contexts.live.get(None) or self._open(None, frame, self._connection.close)
        context.push(message.text or "")
        if message.text == "":
            context.end()
        elif message.flush:
            context.turn.flush()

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
            for context_id, context in list(self._contexts.live.items()):
                if not context.ended:
                    self._close(context_id, context)
            self._connection.close()

    def _feed(self, message: _Input, frame: Frame) -> None:
        context = self._contexts.live.get(message.context_id)
        if context is None:
            if not message.text:  # a keepalive, or the close of a context that has just ended
                return
            context = self._open(message.context_id, frame, lambda: None)
            context.more = False
        if message.text and not message.text.isspace():
            context.more = message.more
        context.push(message.text or "")
        if message.flush:
            context.more = False
            context.turn.flush()
        if message.close_context:
            self._close(message.context_id, context)

    def _close(self, context_id: ContextId, context: Context[_Replies]) -> None:
        """One message means both "that is all" and "stop". It is the first if it follows a flush, and only once."""
        if context.more or context.ended:
            self._contexts.cancel(context_id)
            self._connection.send(context.replies.final("cancelled"))
        else:
            context.end()

    def _refuse(self, message: _Envelope, error: SpeechError) -> None:
        self._contexts.fail(message.context_id, error, more=message.more)


async def stream_input(websocket: WebSocket) -> None:
    await _SingleSocket(websocket).run()


async def multi_stream_input(websocket: WebSocket) -> None:
    await _MultiSocket(websocket).run()
