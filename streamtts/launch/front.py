"""A front process: the server's sockets and sessions, with the device at the other end of a channel."""

import asyncio
import os
import signal
import socket
import sys

import av  # noqa: F401 (otherwise its first user would hold up every socket while it loads)
import msgspec
import uvloop

from streamtts.config import Config
from streamtts.launch.process import freeze_heap, start_logging
from streamtts.link.channel import Channel
from streamtts.link.client import Link
from streamtts.link.messages import Closing, Serving, ToFront
from streamtts.server.transport import webserver
from streamtts.session.service import Service


def main() -> None:
    """The arguments are the descriptors of the listener and the channel. The config, with its keys, is on stdin."""
    # A terminal or systemd signals every process of the server, and only the device's may act on it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    start_logging(replace_handlers=True)
    listener, end = (socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])
    uvloop.run(_serve(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Config), listener, end))


async def _serve(config: Config, listener: socket.socket, end: socket.socket) -> None:
    channel = await Channel.open(end, ToFront)
    incoming = aiter(channel)
    if (description := await anext(incoming, None)) is None:
        return
    link = Link(description, channel.send)

    async def listen() -> None:
        try:
            async for message in incoming:
                link.receive(message)
        finally:
            link.receive(Closing(drain=False, failure="the device process is lost"))

    def on_ready() -> None:
        freeze_heap()
        channel.send(Serving())

    service = Service(config, link, config.fronts or 1)
    listening = asyncio.create_task(listen())
    await webserver.run(service, listener, on_ready)
    listening.cancel()
    await channel.close()
    os._exit(0)  # an ordinary exit would wait for any thread that is stuck in the voice directory


if __name__ == "__main__":
    main()
