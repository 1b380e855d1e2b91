"""The client's side of the protocol: it writes messages, and routes each frame that comes back to its turn."""

import contextlib
import typing
from collections.abc import Callable
from typing import Protocol

import msgspec

from streamtts_client import messages
from streamtts_client._errors import ConnectionLostError, InvalidRequestError, TTSError

# Small enough that one turn's long text does not hold up another's cancel.
MAX_TEXT_CHARS = 8192
ENVELOPE_BYTES = 64
MAX_BYTES_PER_CHAR = 6  # a control character, escaped

Event = bytes | messages.Words | messages.Codes | messages.Flushed
# All that a turn is told. The last is a `Done` or an error.
Delivery = Event | messages.Started | messages.Done | TTSError


class Transport(Protocol):
    """Carries the protocol's frames. `send` and `recv` raise ConnectionLostError once it has closed."""

    async def send(self, json: bytes) -> None: ...

    async def recv(self) -> str | bytes: ...

    async def close(self) -> None: ...


class _Tagged(msgspec.Struct):
    type: str


_KNOWN_TYPES = {kind.__struct_config__.tag for kind in typing.get_args(messages.ServerMessage)}
_DECODER = msgspec.json.Decoder(messages.ServerMessage)


class Session:
    def __init__(self, transport: Transport, info: messages.Ready) -> None:
        self.info = info
        self._transport = transport
        self._max_message_bytes = int(info.limits.get("message_bytes", 2**31))
        room = (self._max_message_bytes - ENVELOPE_BYTES) // MAX_BYTES_PER_CHAR
        self.max_text_chars = max(1, min(MAX_TEXT_CHARS, room))
        self._turns: dict[int, Callable[[Delivery], None]] = {}

    async def open(self, start: messages.Start, deliver: Callable[[Delivery], None]) -> None:
        self._turns[start.id] = deliver
        try:
            await self.send(start)
        except Exception:
            self._turns.pop(start.id, None)
            raise

    async def send(self, message: messages.ClientMessage) -> None:
        json = msgspec.json.encode(message)
        # The server would answer by closing the socket, and so end the other turns too.
        if len(json) > self._max_message_bytes:
            limit = f"limits.message_bytes ({self._max_message_bytes})"
            raise InvalidRequestError("too_large", f"a message of {len(json)} bytes is over the server's {limit}")
        await self._transport.send(json)

    async def cancel(self, id: int) -> None:
        with contextlib.suppress(ConnectionLostError):
            await self.send(messages.Cancel(id))

    async def read(self) -> None:
        """Runs until the transport closes, and then fails the turns that are left."""
        cause = "the client stopped reading"
        try:
            while True:
                await self._dispatch(await self._transport.recv())
        except ConnectionLostError as error:
            cause = error.message
        except msgspec.DecodeError as error:
            cause = f"the server sent a malformed message: {error}"
            await self._transport.close()
        finally:
            for deliver in self._turns.values():
                deliver(ConnectionLostError("connection", f"the turn was cut off: {cause}"))
            self._turns.clear()

    async def _dispatch(self, frame: str | bytes) -> None:
        if isinstance(frame, bytes):
            header = messages.AUDIO_HEADER.size
            if deliver := self._turns.get(int.from_bytes(frame[:header], "little")):
                deliver(frame[header:])
            return
        match message := _decode(frame):
            case None | messages.Ready():
                pass
            case messages.Rejected():
                # Part of a turn was lost, so it must not end cleanly. With no id, it could be any of them.
                for id in list(self._turns) if message.id is None else [message.id]:
                    if deliver := self._turns.pop(id, None):
                        deliver(TTSError.from_code(message.code, message.message))
                        await self.cancel(id)
            case messages.Error():
                if deliver := self._turns.pop(message.id, None):
                    deliver(TTSError.from_code(message.code, message.message))
            case messages.Done():
                if deliver := self._turns.pop(message.id, None):
                    deliver(message)
            case _:
                if deliver := self._turns.get(message.id):
                    deliver(message)


def _decode(frame: str) -> messages.ServerMessage | None:
    """None for a type of message that is newer than this SDK."""
    try:
        return _DECODER.decode(frame)
    except msgspec.ValidationError:
        if msgspec.json.decode(frame, type=_Tagged).type in _KNOWN_TYPES:
            raise
        return None
