"""Takes a loaded pipeline to a device that is ready for calls."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streamtts.config import Config
from streamtts.device.host import Device
from streamtts.device.pipeline import Pipeline
from streamtts.device.startup.capacity import measure_capacity
from streamtts.device.startup.default_voice import record_default
from streamtts.device.startup.warmups import WARMUPS
from streamtts.link.errors import SpeechError, StartupError


@asynccontextmanager
async def running(config: Config, pipeline: Pipeline) -> AsyncIterator[Device]:
    """Stops the pipeline on the way out."""
    try:
        await warm_up(pipeline)
        # With no warm-up, a measurement would time the compiler.
        is_measured = bool(config.warmups) and not config.limits.turns
        seats = await measure_capacity(pipeline) if is_measured else config.limits.turns or pipeline.capacity
        pipeline.set_seats(seats, follows_device=is_measured)
        yield Device(pipeline, seats)
    finally:
        await pipeline.stop()


async def warm_up(pipeline: Pipeline) -> None:
    """Starts the actors, records the default voice and runs the warm-ups."""
    config = pipeline.config
    pipeline.start()
    try:
        if pipeline.voices["default"] is None:
            pipeline.voices["default"] = await record_default(pipeline, config.random_weights)
        for name in config.warmups:
            await WARMUPS[name](pipeline)
    except SpeechError as error:
        await pipeline.stop()
        raise StartupError(f"warm-up failed: {error.message}") from error
    pipeline.watch()  # only now, as a warm-up may compile for minutes
