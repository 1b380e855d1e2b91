"""Runs the app on uvicorn, from warm-up to drain."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Iterator

import uvicorn
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from streamtts.config import Config
from streamtts.runtime.pipeline import Pipeline
from streamtts.server.app import create_app
from streamtts.server.responses import BrokenBody
from streamtts.session.service import Service

# After the last turn has ended, how long its ending and the close frames get to leave.
FAREWELL_S = 2


async def run(config: Config, pipeline: Pipeline, listener: socket.socket, on_ready: Callable[[Service], None]) -> None:
    """Serves until the service's `closing` is set, then drains."""
    app = create_app(config, pipeline)
    server = _Server(
        uvicorn.Config(
            app,
            http="httptools",
            ws=WebSocketsSansIOProtocol,
            # Entered below, so that a failure to start is raised rather than logged as a traceback.
            lifespan="off",
            # Twice ours, so that the usual refusal is ours, which names the limit.
            ws_max_size=2 * config.limits.message_bytes,
            ws_per_message_deflate=False,
            # A ping waits behind audio, and a client may read that no faster than it plays.
            ws_ping_timeout=None,
            # At INFO uvicorn logs query strings, which may hold keys.
            log_level=logging.WARNING,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=FAREWELL_S,
        )
    )
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    async with app.router.lifespan_context(app), asyncio.TaskGroup() as tasks:
        service: Service = app.state.service
        tasks.create_task(server.serve([listener]))
        on_ready(service)
        await service.closing.wait()
        await service.drain(config.timeouts.drain_s)
        await server.let_websockets_close()
        server.should_exit = True


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are left to our caller: uvicorn's own handling would drop live turns."""
        yield

    async def let_websockets_close(self) -> None:
        """Ours close themselves. Uvicorn would use 1012, and its reset could destroy the turns' endings in transit."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FAREWELL_S):
                while any(isinstance(each, WebSocketsSansIOProtocol) for each in self.server_state.connections):
                    await asyncio.sleep(0.02)


def _is_news(record: logging.LogRecord) -> bool:
    """Drops the tracebacks of what is no bug: a body broken on purpose, a client's bad UTF-8, a late shutdown."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, BrokenBody | UnicodeDecodeError | asyncio.CancelledError)
