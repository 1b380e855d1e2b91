"""One websocket, and the turns on it."""

import asyncio
import contextlib
import socket as sockets
import typing
from collections.abc import AsyncIterator
from ssl import SSLContext

import msgspec
import websockets
from websockets.asyncio.client import ClientConnection

from streamtts_client import messages
from streamtts_client._client import Client
from streamtts_client._endpoint import DEFAULT_URL, Endpoint
from streamtts_client._errors import ConnectionLostError, InvalidRequestError, from_code, from_response
from streamtts_client._turn import Turn
from streamtts_client._voices import Voices

ENVELOPE_BYTES = 64
UNREACHABLE_MS = 30_000
MAX_BYTES_PER_CHAR = 6  # a control character, escaped


class _Tagged(msgspec.Struct):
    type: str


_KNOWN_TYPES = {kind.__struct_config__.tag for kind in typing.get_args(messages.ServerMessage)}
_DECODER = msgspec.json.Decoder(messages.ServerMessage)


@contextlib.asynccontextmanager
async def connect(
    url: str = DEFAULT_URL, *, api_key: str | None = None, timeout_s: float = 30, ssl: SSLContext | None = None
) -> AsyncIterator[Client]:
    """Opens a connection for the length of the block. `api_key` defaults to $STREAMTTS_API_KEY."""
    endpoint = Endpoint(url, api_key, ssl)
    async with contextlib.AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(timeout_s):
                socket = await websockets.connect(
                    endpoint.socket_url,
                    additional_headers=endpoint.headers,
                    ssl=endpoint.ssl,
                    compression=None,
                    proxy=None,
                    max_size=None,
                    open_timeout=None,
                    # A pong waits behind audio, and behind a caller who blocks the loop to play it.
                    ping_timeout=None,
                )
                stack.push_async_callback(socket.close)
                _time_out_in_the_kernel(socket)
                ready = msgspec.json.decode(await socket.recv(), type=messages.Ready)
        except websockets.InvalidStatus as error:
            raise from_response(error.response.status_code, error.response.body) from None
        except (OSError, websockets.WebSocketException, msgspec.DecodeError) as error:
            cause = str(error) or "timed out"
            raise ConnectionLostError("connection", f"cannot connect to {endpoint.socket_url}: {cause}") from error
        client = _SocketClient(socket, ready, Voices(url, api_key=api_key, ssl=endpoint.ssl))
        try:
            yield client
        finally:
            await socket.close()
            await client._reader


def _time_out_in_the_kernel(connection: ClientConnection) -> None:
    """Has a ping that is never acknowledged end the connection sooner than TCP's usual quarter of an hour."""
    if option := getattr(sockets, "TCP_USER_TIMEOUT", None):
        connection.transport.get_extra_info("socket").setsockopt(sockets.IPPROTO_TCP, option, UNREACHABLE_MS)


class _SocketClient(Client):
    def __init__(self, socket: ClientConnection, info: messages.Ready, voices: Voices) -> None:
        super().__init__(info, voices)
        self._socket = socket
        self._max_message_bytes = int(info.limits.get("message_bytes", 2**31))
        room = (self._max_message_bytes - ENVELOPE_BYTES) // MAX_BYTES_PER_CHAR
        self._max_text_chars = max(1, min(self._max_text_chars, room))
        self._turns: dict[int, Turn] = {}
        self._reader = asyncio.create_task(self._read())

    async def _open(self, start: messages.Start, turn: Turn) -> None:
        self._turns[start.id] = turn
        try:
            await self._send(start)
        except Exception:
            self._turns.pop(start.id, None)
            raise

    async def _send(self, message: messages.ClientMessage) -> None:
        data = msgspec.json.encode(message)
        # The server would answer by closing the socket, and so end the other turns too.
        if len(data) > self._max_message_bytes:
            limit = f"limits.message_bytes ({self._max_message_bytes})"
            raise InvalidRequestError("too_large", f"a message of {len(data)} bytes is over the server's {limit}")
        try:
            await self._socket.send(data, text=True)
        except websockets.ConnectionClosed as error:
            raise ConnectionLostError("connection", f"the connection closed: {error}") from error

    async def _read(self) -> None:
        cause = "the client stopped reading"
        try:
            while True:
                await self._dispatch(await self._socket.recv())
        except websockets.ConnectionClosed as error:
            cause = str(error)
        except msgspec.DecodeError as error:
            cause = f"the server sent a malformed message: {error}"
            await self._socket.close(1002)
        finally:
            for turn in self._turns.values():
                turn._finish(ConnectionLostError("connection", f"the connection closed during the turn: {cause}"))
            self._turns.clear()

    async def _dispatch(self, frame: str | bytes) -> None:
        if isinstance(frame, bytes):
            header = messages.AUDIO_HEADER.size
            if turn := self._turns.get(int.from_bytes(frame[:header], "little")):
                turn._receive(frame[header:])
            return
        match message := _decode(frame):
            case None | messages.Ready():
                pass
            case messages.Rejected():
                # Part of a turn was lost, so it must not end cleanly. With no id, it could be any of them.
                for id in list(self._turns) if message.id is None else [message.id]:
                    if turn := self._turns.pop(id, None):
                        await turn._abandon(from_code(message.code, message.message))
            case _:
                if turn := self._turns.get(message.id):
                    turn._receive(message)
                if isinstance(message, messages.Done | messages.Error):
                    self._turns.pop(message.id, None)


def _decode(frame: str) -> messages.ServerMessage | None:
    """None for a type of message that is newer than this SDK."""
    try:
        return _DECODER.decode(frame)
    except msgspec.ValidationError:
        if msgspec.json.decode(frame, type=_Tagged).type in _KNOWN_TYPES:
            raise
        return None
