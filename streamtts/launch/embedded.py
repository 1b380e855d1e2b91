"""The whole server in the caller's process."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from streamtts.config import Config
from streamtts.device.pipeline import Pipeline
from streamtts.device.startup.loading import load_pipeline
from streamtts.device.startup.running import running
from streamtts.launch.local import local_link, local_parent
from streamtts.parent.host import Parent
from streamtts.server.transport import webserver
from streamtts.session.service import Service


@asynccontextmanager
async def embedded_service(config: Config, pipeline: Pipeline | None = None) -> AsyncIterator[Service]:
    """Loads the model on a thread, unless it has been loaded."""
    async with running(config, pipeline or await asyncio.to_thread(load_pipeline, config)) as device:
        with local_parent(config, device) as parent:
            yield Service(config, local_link(parent, device))


async def serve(
    config: Config, pipeline: Pipeline, listener: socket.socket, on_ready: Callable[[Parent], None]
) -> Parent:
    """Returns once the parent has closed."""
    async with running(config, pipeline) as device:
        with local_parent(config, device) as parent:
            await webserver.run(Service(config, local_link(parent, device)), listener, lambda: on_ready(parent))
    return parent
