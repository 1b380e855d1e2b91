"""A front or a device process, as its parent holds it."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any, Self

import msgspec

from streamtts.config import Config
from streamtts.link.channel import Channel
from streamtts.link.messages import Quit, ToParent

# After each failure to start, how long to wait before the next try. One more, and there is no next.
BACKOFF_S = (0.25, 0.5, 1, 2, 4)
LOOKS = 10


class Child:
    def __init__(self, process: subprocess.Popen[bytes], channel: Channel) -> None:
        self.pid, self.send = process.pid, channel.send
        self._process, self._channel = process, channel
        self._cause = ""
        self._watchdog: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, module: str, config: Config, *sockets: socket.socket, **env: str) -> Self:
        """The module's arguments are the descriptors of its channel and of `sockets`."""
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = [each.fileno() for each in (theirs, *sockets)]
            # Not asyncio's subprocess, which under uvloop forks and copies this process's maps.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *map(str, descriptors)],
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=descriptors,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | env,
            )
        assert process.stdin
        with suppress(BrokenPipeError):  # on a thread, as the pipe holds less than a long list of pronunciations
            await asyncio.to_thread(process.stdin.write, msgspec.json.encode(config) + b"\n")
        return cls(process, await Channel.open(ours, ToParent))

    async def __aiter__(self) -> AsyncIterator[Any]:
        """Its messages, until it has ended."""
        async for message in self._channel:
            if isinstance(message, Quit):
                self._cause = message.cause
            else:
                yield message

    def watch(self, ask: Callable[[], Coroutine[Any, Any, object]], frozen_s: float) -> None:
        """Asks it something over and over, and kills it if an answer takes `frozen_s`."""
        if self._watchdog:
            self._watchdog.cancel()
        self._watchdog = asyncio.create_task(self._watch(ask, frozen_s))

    def kill(self, cause: str = "") -> None:
        self._cause = self._cause or cause
        self._process.kill()

    async def end(self) -> str:
        """Kills it if need be, and says why it ended."""
        if self._watchdog:
            self._watchdog.cancel()
        self._process.kill()
        self._channel.abort()
        status = await asyncio.to_thread(self._process.wait)
        assert self._process.stdin
        self._process.stdin.close()
        how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        return self._cause or f"it {how}"

    async def _watch(self, ask: Callable[[], Coroutine[Any, Any, object]], frozen_s: float) -> None:
        """Counts its own looks and not the clock, which runs on while the whole server is paused."""
        answer, looks = asyncio.create_task(ask()), 0
        try:
            while looks < LOOKS:
                await asyncio.sleep(frozen_s / LOOKS)
                answer, looks = (asyncio.create_task(ask()), 0) if answer.done() else (answer, looks + 1)
            self.kill(f"it was frozen for {frozen_s:g} s (timeouts.frozen_s)")
        finally:
            answer.cancel()
