"""A front process: sockets and sessions, with a channel to the parent and one to each device."""

import asyncio
import socket
import sys
from contextlib import suppress

import av  # noqa: F401 (otherwise its first user would hold up every socket while it loads)
import uvloop

from streamtts.config import Config
from streamtts.launch.process import become_child, exit_now, freeze_heap, log_crash
from streamtts.link.calls import Line
from streamtts.link.channel import Channel
from streamtts.link.client import Link
from streamtts.link.errors import StartupError
from streamtts.link.messages import Closing, Description, DeviceUp, Quit, Reply, Serving, ToFront
from streamtts.server.transport import webserver
from streamtts.session.service import Service


async def _serve(config: Config, end: socket.socket, listener: socket.socket) -> None:
    channel = await Channel.open(end, ToFront)
    link = Link(channel.send)
    started: asyncio.Future[Service] = asyncio.Future()
    devices: set[asyncio.Task[None]] = set()

    async def listen() -> None:
        async for message in channel:
            if isinstance(message, DeviceUp):
                devices.add(task := await _connect(link, message))
                task.add_done_callback(devices.discard)
            link.receive(message)
            if isinstance(message, Description) and not started.done():
                started.set_result(Service(config, link))
        if not started.done():
            exit_now(1)
        link.receive(Closing(drain=False, failure="the main process is lost"))

    def on_ready() -> None:
        freeze_heap()
        channel.send(Serving())

    listening = asyncio.create_task(listen())
    try:
        await webserver.run(await started, listener, on_ready)
    except StartupError as error:
        channel.send(Quit(str(error)))
    except Exception as error:
        channel.send(Quit(log_crash(error)))
    listening.cancel()
    await channel.close()
    exit_now(0)


async def _connect(link: Link, device: DeviceUp) -> asyncio.Task[None]:
    """If the device has died, its calls wait for the parent to say so. By then the parent gives no seat on it."""
    end = socket.socket(socket.AF_UNIX)
    with suppress(OSError):
        end.connect(device.path)
    channel = await Channel.open(end, Reply)
    line = link.devices[device.index] = Line(channel.send)

    async def listen() -> None:
        async for reply in channel:
            line.receive(reply)
        channel.abort()

    return asyncio.create_task(listen())


if __name__ == "__main__":
    uvloop.run(_serve(become_child(), *(socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])))
