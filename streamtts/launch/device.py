"""A device process: the model on one GPU. Given no socket to listen on, it only fetches and checks the weights."""

import asyncio
import logging
import os
import shutil
import socket
import sys
import threading

import uvloop

from streamtts.config import Config
from streamtts.launch.process import GIL_SWITCH_S, become_child, exit_now, freeze_heap, log_crash
from streamtts.link.channel import Channel
from streamtts.link.errors import StartupError
from streamtts.link.messages import Quit, Recount, Serving, ToDevice

log = logging.getLogger("streamtts.device")


async def _run(config: Config, end: socket.socket, listener: socket.socket | None = None) -> None:
    threading.Thread(target=_end_with_parent, args=[listener and listener.getsockname()], daemon=True).start()
    channel = await Channel.open(end, ToDevice)
    try:
        if listener:
            await _serve(config, channel, listener)
        else:
            from streamtts.models import registry

            registry.find_tuned(config)
            channel.send(Serving())
    except (StartupError, OSError, ValueError, MemoryError) as error:
        channel.send(Quit(str(error) or "out of memory"))
    except Exception as error:
        channel.send(Quit(log_crash(error)))
    await channel.close()
    exit_now(0)


async def _serve(config: Config, parent: Channel, listener: socket.socket) -> None:
    from streamtts.device.startup.loading import load_pipeline
    from streamtts.device.startup.running import running

    def fail(cause: str) -> None:
        """At once, so that its segments are lost with it, and moved, rather than failed."""
        log.error("%s: %s", config.device, cause)
        exit_now(1)

    async with running(config, load_pipeline(config)) as device:
        device.pipeline.on_failure = fail
        device.pipeline.on_seats = lambda seats: parent.send(Recount(seats))
        freeze_heap()
        sys.setswitchinterval(GIL_SWITCH_S)
        parent.send(device.description)
        await asyncio.gather(device.answer(parent), device.listen(listener))


def _end_with_parent(path: str | None) -> None:
    """On a thread, as loading blocks the event loop. Standard input ends when the parent does."""
    os.read(0, 1)
    if path:
        shutil.rmtree(os.path.dirname(path), ignore_errors=True)
    exit_now(1)


if __name__ == "__main__":
    uvloop.run(_run(become_child(), *(socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])))
