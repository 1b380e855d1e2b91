"""The whole server: the device, and its sessions either in the same process or in fronts of their own."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress

import msgspec

from streamtts.config import Config
from streamtts.config.cores import usable_cores
from streamtts.device.host import Device, FrontCalls
from streamtts.link.channel import Channel
from streamtts.link.messages import Serving, ToDevice
from streamtts.server.transport import webserver
from streamtts.server.transport.listener import share_port
from streamtts.session.service import Service

log = logging.getLogger(__name__)

MOST_DEFAULT_FRONTS = 8
# How long a front may take to stop once its turns are over, before it is killed.
STOP_S = 3 * webserver.FAREWELL_S


def default_fronts(on_cpu: bool) -> int:
    """On a CPU the model needs the cores, and is too slow for the sessions to hold it back."""
    return 0 if on_cpu else min(usable_cores() // 2, MOST_DEFAULT_FRONTS)


async def serve(config: Config, device: Device, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serves until the device is closed and every front has stopped."""
    if config.fronts:
        await _Fronts(config, device, listener).run(config.fronts, on_ready)
    else:
        await webserver.run(Service(config, device.link()), listener, on_ready)


class _Fronts:
    """Each inherits a listener on the one port. It stays open here, so connections wait while a front is replaced."""

    def __init__(self, config: Config, device: Device, listener: socket.socket) -> None:
        self._config, self._device, self._listener = config, device, listener
        self._serving = asyncio.Semaphore(0)

    async def run(self, count: int, on_ready: Callable[[], None]) -> None:
        async def announce() -> None:
            for _ in range(count):
                await self._serving.acquire()
            on_ready()

        first = self._listener
        with ExitStack() as stack:
            others = [share_port(self._config, first.family, first.getsockname()) for _ in range(count - 1)]
            keepers = asyncio.gather(*map(self._keep_one, [first, *map(stack.enter_context, others)]))
            announcer = asyncio.create_task(announce())
            await self._device.closed.wait()
            announcer.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(keepers, self._config.timeouts.drain_s + STOP_S)

    async def _keep_one(self, listener: socket.socket) -> None:
        while not self._device.closing:
            try:
                status = await self._run_one(listener)
            except OSError as error:
                self._device.close(drain=False, failure=f"a front could not start: {error}")
            else:
                if not self._device.closing:
                    log.error("A front ended with status %d, and its sockets are lost; starting another", status)
        listener.close()  # if its front died in a drain, its share of new connections would go unanswered

    async def _run_one(self, listener: socket.socket) -> int:
        ours, theirs = socket.socketpair()
        with theirs:
            process = self._spawn(listener, theirs)
        channel = await Channel.open(ours, ToDevice)
        channel.send(self._device.description)
        front, served = FrontCalls(self._device, channel.send), False
        try:
            async for message in channel:
                if isinstance(message, Serving):
                    served = True
                    self._serving.release()
                front.receive(message)
        finally:
            front.lose()
            process.kill()
            await channel.close()
            status = await asyncio.to_thread(process.wait)
        if not served and status > 0:  # its successors would fail in the same way, for ever
            raise ChildProcessError(f"it ended with status {status}")
        return status

    def _spawn(self, listener: socket.socket, end: socket.socket) -> subprocess.Popen[bytes]:
        descriptors = listener.fileno(), end.fileno()
        # Not asyncio's subprocess, which under uvloop forks: copying this process's maps would stall every stream.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "streamtts.launch.front", *map(str, descriptors)],
            stdin=subprocess.PIPE,
            pass_fds=descriptors,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        )
        assert process.stdin
        with process.stdin:
            process.stdin.write(msgspec.msgpack.encode(self._config))
        return process
