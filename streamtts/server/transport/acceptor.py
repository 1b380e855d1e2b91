"""Accepts connections, and makes room for new ones by dropping those that have shown no key."""

import asyncio
import contextlib
import resource
import socket
import ssl
from collections.abc import Callable, Collection
from enum import IntEnum
from typing import Any, NamedTuple

# For a TLS handshake, and then for a request's line and headers.
HEAD_S = 10.0
# A stranger this new may only be slow to send its key.
NEW_S = 1.0
# File descriptors kept for the link, voices, uploads and whole files.
SPARE_FILES = 128
# Finding whom to drop looks at every connection, so several go at once.
DROPPED_AT_ONCE = 32
RETRY_S = 0.01


class Standing(IntEnum):
    """The lowest is dropped first, and the highest never."""

    STRANGER = 0
    UPLOADING = 1
    NEWCOMER = 2
    SERVED = 3


class _Candidate(NamedTuple):
    standing: Standing
    since_s: float
    drop: Callable[[], object]


def max_connections(sockets: int) -> int:
    """In one process: room for `limits.sockets` and as many requests, if the limit on open files allows."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(2 * sockets, 1024)
    return wanted if files == resource.RLIM_INFINITY else min(wanted, max(files - SPARE_FILES, files // 2))


class Acceptor:
    """Each of the `connections` has a `standing`, the time `since_s` of its last request, and a `transport`."""

    def __init__(self, protocol: Callable[[], asyncio.Protocol], connections: Collection[Any], most: int) -> None:
        self.tls: ssl.SSLContext | None = None
        self._protocol, self._connections, self._most = protocol, connections, most
        self._loop = asyncio.get_running_loop()
        # Those that have no protocol yet, with when they came.
        self._handshakes: dict[asyncio.Task[None], float] = {}

    async def run(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        async with asyncio.TaskGroup() as tasks:
            while True:
                while len(self._connections) + len(self._handshakes) >= self._most:
                    await asyncio.sleep(0 if self._make_room() else RETRY_S)
                try:
                    client, _ = await self._loop.sock_accept(listener)
                except OSError:  # out of file descriptors, or the client has already left
                    self._make_room()
                    await asyncio.sleep(RETRY_S)
                else:
                    self._handshakes[task := tasks.create_task(self._connect(client))] = self._loop.time()
                    task.add_done_callback(self._handshakes.pop)
                    await asyncio.sleep(0)  # a burst is accepted without ever waiting

    async def _connect(self, client: socket.socket) -> None:
        tls: dict[str, Any] = {"ssl": self.tls, "ssl_handshake_timeout": HEAD_S} if self.tls else {}
        with contextlib.suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(self._protocol, client, **tls)

    def _make_room(self) -> bool:
        """Whether anyone could be dropped."""
        everyone = [(each.standing, each.since_s, each.transport.abort) for each in self._connections]
        everyone += [(Standing.STRANGER, since_s, task.cancel) for task, since_s in self._handshakes.items()]
        new_since_s = self._loop.time() - NEW_S
        candidates = [
            _Candidate(standing or (Standing.NEWCOMER if since_s > new_since_s else standing), since_s, drop)
            for standing, since_s, drop in everyone
            if standing is not Standing.SERVED
        ]
        candidates.sort(key=lambda candidate: candidate[:2])
        for candidate in candidates[: min(DROPPED_AT_ONCE, 1 + len(candidates) // 2)]:
            if candidate.standing is candidates[0].standing:
                candidate.drop()
        return bool(candidates)
