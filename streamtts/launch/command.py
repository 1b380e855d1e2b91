"""The main process of `streamtts serve`: its limits, signals, first lines of log and exit status."""

import asyncio
import logging
import resource
import signal
import socket
import sys
from collections.abc import Callable

import uvloop
from msgspec.structs import replace

from streamtts.config import Config
from streamtts.config.keys import api_keys
from streamtts.launch import serving
from streamtts.launch.process import exit_now, flush_log, freeze_heap, start_logging
from streamtts.launch.reload import Reloader
from streamtts.parent.host import Parent
from streamtts.server.middleware import access
from streamtts.server.transport.acceptor import max_connections
from streamtts.server.transport.listener import listen, url

log = logging.getLogger(__name__)


def run_server(read_config: Callable[[], Config]) -> None:
    config = read_config()
    start_logging(replace_handlers=True)
    try:
        with listen(config) as listener:
            if not access.is_loopback(listener.getsockname()[0]) and not api_keys(config):
                log.warning("listening on %s with no API key: anyone who can reach it may use it", config.host)
            _Server(config, read_config, listener).run()
    finally:
        flush_log()


class _Server:
    def __init__(self, written: Config, read_config: Callable[[], Config], listener: socket.socket) -> None:
        self._signals: list[int] = []
        self._must_reload = False
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_must_reload", True))
        self._written, self._read_config, self._listener = written, read_config, listener
        self._config = _within_file_limit(serving.plan(written))

    def run(self) -> None:
        config = self._config
        if config.fronts:
            server = serving.serve(config, self._listener, self._on_ready)
        else:
            # Imported only now: torch takes seconds, and a parent of other processes has no use for it.
            from streamtts.device.startup.loading import load_pipeline
            from streamtts.launch import embedded

            server = embedded.serve(config, load_pipeline(config), self._listener, self._on_ready)

        async def main() -> None:
            if failure := (await server).failure:
                flush_log()
                print(f"error: {failure}", file=sys.stderr, flush=True)
                exit_now(1)

        uvloop.run(main())
        if signal.SIGINT in self._signals:
            raise KeyboardInterrupt

    def _on_ready(self, parent: Parent, roll: serving.Roll | None = None) -> None:
        loop, reload = asyncio.get_running_loop(), Reloader(parent, self._written, self._read_config, roll)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_stop, parent, number)
        loop.add_signal_handler(signal.SIGHUP, reload)
        freeze_heap()
        config, model = self._config, parent.description
        address = url(self._listener, tls=bool(config.tls_cert))
        log.info("%s is ready on %s, for %d turns at once: %s", config.model, address, model.seats, model.placement)
        if self._must_reload:
            reload()

    def _on_stop(self, parent: Parent, number: int) -> None:
        self._signals.append(number)
        if drain := self._signals == [signal.SIGTERM]:
            log.info("draining %d turns for up to %g s", parent.admission.turns.taken, self._config.timeouts.drain_s)
        parent.close(drain=drain)


def _within_file_limit(config: Config) -> Config:
    """The usual soft limit, 1,024, is below `limits.sockets`. If the hard one is too, probes must still find room."""
    sockets, (soft, hard) = config.limits.sockets, resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < (wanted := 2 * sockets + 1024):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
        )
    if (most := max_connections(sockets) * 3 // 4 * (config.fronts or 1)) >= sockets:
        return config
    log.warning("taking at most %d sockets, as a process may have only %d open files (ulimit -n)", most, hard)
    return replace(config, limits=replace(config.limits, sockets=most))
