"""Speech in this process, with no socket."""

import contextlib
from collections.abc import AsyncIterator

from msgspec import structs

from streamtts.config import Config
from streamtts.contract.options import TurnOptions
from streamtts.runtime.device import running
from streamtts.runtime.pipeline import Pipeline
from streamtts.session.service import Service
from streamtts.session.turn import Turn


@contextlib.asynccontextmanager
async def speak_locally(config: Config, options: TurnOptions, text: str) -> AsyncIterator[Turn]:
    """Loads the model, blocking, and yields a turn of the whole text to iterate over.

    The limits that guard a server from its clients are lifted, and the warm-ups skipped.
    """
    config = structs.replace(
        config,
        warmups=(),
        limits=structs.replace(config.limits, text_chars=len(text)),
        timeouts=structs.replace(config.timeouts, stall_s=1e6),
    )
    async with running(config, Pipeline(config)) as device:
        with Service(config, device.link()).open(options, "local") as turn:
            turn.push(text)
            turn.end()
            yield turn
