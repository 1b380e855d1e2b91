"""Both wings in the caller's process, with the link's messages handed over as they are."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamtts.config import Config
from streamtts.device.pipeline import Pipeline
from streamtts.device.startup.loading import load_pipeline
from streamtts.device.startup.running import running
from streamtts.session.service import Service


@asynccontextmanager
async def embedded_service(config: Config, pipeline: Pipeline | None = None) -> AsyncIterator[Service]:
    """Loads the model on a thread, unless it has been loaded."""
    async with running(config, pipeline or await asyncio.to_thread(load_pipeline, config)) as device:
        yield Service(config, device.link())
