"""Carries the link's messages between two processes, as MessagePack over a pair of sockets.

The kernel closes a socket when its process dies, however it dies. So each end learns of the other's death from the
end of its messages, with no heartbeat.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Self

import msgspec
import numpy as np

LENGTH_BYTES = 4
# A decode's audio fits, so it crosses in one go.
BUFFER_BYTES = 4 << 20


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, incoming: Any) -> None:
        self._reader, self._writer = reader, writer
        self._encode = msgspec.msgpack.Encoder(enc_hook=_pack_array).encode
        self._decode = msgspec.msgpack.Decoder(incoming, dec_hook=_unpack_array).decode

    @classmethod
    async def open(cls, end: socket.socket, incoming: Any) -> Self:
        """`incoming` is the union of the types that the other end sends."""
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
        return cls(*await asyncio.open_unix_connection(sock=end, limit=BUFFER_BYTES), incoming)

    def send(self, message: msgspec.Struct) -> None:
        """Never blocks, as work is bounded at admission. uvloop joins all that one callback sends into one write."""
        if not self._writer.is_closing():
            data = self._encode(message)
            self._writer.writelines([len(data).to_bytes(LENGTH_BYTES), data])

    async def __aiter__(self) -> AsyncIterator[Any]:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                length = int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
                yield self._decode(await self._reader.readexactly(length))

    async def close(self) -> None:
        """Returns once all that was sent has left."""
        self._writer.close()
        with suppress(ConnectionError):
            await self._writer.wait_closed()


def _pack_array(array: np.ndarray) -> tuple[str, tuple[int, ...], bytes]:
    return array.dtype.str, array.shape, array.tobytes()


def _unpack_array(kind: type, packed: list[Any]) -> np.ndarray:
    dtype, shape, data = packed
    return np.frombuffer(bytearray(data), dtype).reshape(shape)
