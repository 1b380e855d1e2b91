"""Carries the link's messages between two processes, as MessagePack over a pair of sockets.

The kernel closes a socket when its process dies, however it dies. So each end learns of the other's death from the
end of its messages.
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
    def __init__(
        self, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter], out: socket.socket, incoming: Any
    ) -> None:
        self._reader, self._stream = streams
        self._decode = msgspec.msgpack.Decoder(list[incoming], dec_hook=_unpack_array).decode
        self._unsent: list[msgspec.Struct] = []
        self._has_unsent = asyncio.Event()
        self._is_open = True
        self._writer = asyncio.create_task(self._write(out))

    @classmethod
    async def open(cls, end: socket.socket, incoming: Any) -> Self:
        """`incoming` is the union of the types that the other end sends."""
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
        end.setblocking(False)
        out = end.dup()
        return cls(await asyncio.open_unix_connection(sock=end, limit=BUFFER_BYTES), out, incoming)

    def send(self, message: msgspec.Struct) -> None:
        """Never blocks, as work is bounded at admission. All that one callback sends crosses as one batch."""
        if self._is_open:
            self._unsent.append(message)
            self._has_unsent.set()

    async def __aiter__(self) -> AsyncIterator[Any]:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                length = int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
                for message in self._decode(await self._reader.readexactly(length)):
                    yield message

    async def close(self) -> None:
        """Returns once all that was sent has left."""
        self._is_open = False
        self._has_unsent.set()
        await self._writer
        self._stream.close()

    def abort(self) -> None:
        """Drops what has not left, as a peer that is frozen would never take it."""
        self._is_open = False
        self._writer.cancel()
        self._stream.close()

    async def _write(self, out: socket.socket) -> None:
        """Not through the stream: uvloop would hold the GIL while the kernel copies, and so stall the engine."""
        encoder = msgspec.msgpack.Encoder(enc_hook=_pack_array)
        with out, suppress(ConnectionError):
            while self._is_open or self._unsent:
                await self._has_unsent.wait()
                self._has_unsent.clear()
                batch, self._unsent, data = self._unsent, [], bytearray()
                encoder.encode_into(batch, data, LENGTH_BYTES)
                data[:LENGTH_BYTES] = (len(data) - LENGTH_BYTES).to_bytes(LENGTH_BYTES)
                await asyncio.get_running_loop().sock_sendall(out, data)
        self._is_open = False


def _pack_array(array: np.ndarray) -> tuple[str, tuple[int, ...], memoryview]:
    return array.dtype.str, array.shape, array.ravel().data


def _unpack_array(kind: type, packed: list[Any]) -> np.ndarray:
    dtype, shape, data = packed
    return np.frombuffer(bytearray(data), dtype).reshape(shape)
