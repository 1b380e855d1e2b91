"""Runs the app on uvicorn, until it has drained."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Iterator
from functools import partial

import uvicorn

from streamtts.link.errors import StartupError
from streamtts.link.messages import Drained
from streamtts.server.responses import BrokenBody
from streamtts.server.routes import build_app
from streamtts.server.transport.acceptor import Acceptor, max_connections
from streamtts.server.transport.http import BoundedHttp
from streamtts.server.transport.listener import tls_context
from streamtts.server.transport.sockets import BoundedWebSocket
from streamtts.session.service import Service

log = logging.getLogger(__name__)

# After the last turn has ended, how long its ending and the close frames get to leave.
FAREWELL_S = 2


async def run(service: Service, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serves until the service's `closing` is set, then drains."""
    config = service.config
    app = build_app(lambda: contextlib.nullcontext(service))
    server = _Server(
        uvicorn.Config(
            app,
            ws=partial(BoundedWebSocket, service),  # type: ignore[arg-type]
            # Entered below, so that a failure to start is raised rather than logged as a traceback.
            lifespan="off",
            # Twice ours, so that the usual refusal is ours, which names the limit.
            ws_max_size=2 * config.limits.message_bytes,
            ws_per_message_deflate=False,
            # A ping waits behind audio, and a client may read that no faster than it plays.
            ws_ping_timeout=None,
            # At INFO uvicorn logs query strings, which may hold keys. Its warnings are of strangers' bad requests.
            log_level=logging.ERROR,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=config.timeouts.keep_alive_s,  # type: ignore[arg-type]
            timeout_graceful_shutdown=FAREWELL_S,
        )
    )
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    protocol = partial(BoundedHttp, config=server.config, server_state=server.server_state, app_state={})
    acceptor = Acceptor(protocol, server.server_state.connections, max_connections(config.limits.sockets))
    acceptor.tls = tls_context(config)
    service.on_reload.append(partial(_renew_certificate, service, acceptor))
    async with app.router.lifespan_context(app), asyncio.TaskGroup() as tasks:
        tasks.create_task(server.serve([]))
        accepting = tasks.create_task(acceptor.run(listener))
        on_ready()
        await service.closing.wait()
        await service.drain(config.timeouts.drain_s)
        await server.let_websockets_close()
        service.link.send(Drained())
        await service.stopping.wait()
        accepting.cancel()
        server.should_exit = True


def _renew_certificate(service: Service, acceptor: Acceptor) -> None:
    try:
        acceptor.tls = tls_context(service.config)
    except StartupError as error:  # the files have changed again since the parent read them
        log.error("keeping the old certificate: %s", error)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are left to our caller: uvicorn's own handling would drop live turns."""
        yield

    async def let_websockets_close(self) -> None:
        """Ours close themselves. Uvicorn would use 1012, and its reset could destroy the turns' endings in transit."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FAREWELL_S):
                while any(isinstance(each, BoundedWebSocket) for each in self.server_state.connections):
                    await asyncio.sleep(0.02)


def _is_news(record: logging.LogRecord) -> bool:
    """Drops the tracebacks of what is no bug: a body broken on purpose, a client's bad UTF-8, a late shutdown."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, BrokenBody | UnicodeDecodeError | asyncio.CancelledError)
