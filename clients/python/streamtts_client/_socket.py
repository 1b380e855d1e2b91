"""A client on a websocket."""

import asyncio
import contextlib
import socket as sockets
from collections.abc import AsyncIterator
from ssl import SSLContext

import msgspec
import websockets
from websockets.asyncio.client import ClientConnection

from streamtts_client._client import Client, attach
from streamtts_client._endpoint import DEFAULT_URL, Endpoint
from streamtts_client._errors import ConnectionLostError, TTSError
from streamtts_client._voices import Voices

UNREACHABLE_MS = 30_000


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
                voices = Voices(url, api_key=api_key, ssl=endpoint.ssl)
                client = await stack.enter_async_context(attach(_Socket(socket), voices))
        except websockets.InvalidStatus as error:
            raise TTSError.from_response(error.response.status_code, bytes(error.response.body)) from None
        except (OSError, websockets.WebSocketException, ConnectionLostError, msgspec.DecodeError) as error:
            cause = str(error) or "timed out"
            raise ConnectionLostError("connection", f"cannot connect to {endpoint.socket_url}: {cause}") from error
        yield client


def _time_out_in_the_kernel(connection: ClientConnection) -> None:
    """Has a ping that is never acknowledged end the connection sooner than TCP's usual quarter of an hour."""
    if option := getattr(sockets, "TCP_USER_TIMEOUT", None):
        connection.transport.get_extra_info("socket").setsockopt(sockets.IPPROTO_TCP, option, UNREACHABLE_MS)


class _Socket:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    async def send(self, json: bytes) -> None:
        try:
            await self._socket.send(json, text=True)
        except websockets.ConnectionClosed as error:
            raise ConnectionLostError("connection", f"the connection closed: {error}") from error

    async def recv(self) -> str | bytes:
        try:
            return await self._socket.recv()
        except websockets.ConnectionClosed as error:
            raise ConnectionLostError("connection", f"the connection closed: {error}") from error

    async def close(self) -> None:
        await self._socket.close()
