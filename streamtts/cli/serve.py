"""`streamtts serve`: the process around the server, with its logging, signals and exit status."""

import argparse
import asyncio
import logging
import os
import resource
import signal
import socket
import sys

import uvloop

from streamtts.cli.flags import add_config_flags, config_from
from streamtts.config import Config
from streamtts.server.listener import listen, url
from streamtts.server.process import freeze_heap, start_logging

log = logging.getLogger(__name__)


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("serve", help="run the server", description="Runs the server.")
    add_config_flags(parser)
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, help="default: 8000; 0 takes any free port")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    config = config_from(args)
    start_logging(replace_handlers=True)
    _allow_open_files(2 * config.limits.sockets)
    with listen(config) as listener:
        _serve(config, listener)


def _serve(config: Config, listener: socket.socket) -> None:
    # Imported only now: torch takes seconds, and a wrong config or a taken port should not wait for it.
    from streamtts.runtime.pipeline import Pipeline
    from streamtts.server import access, runner
    from streamtts.session.service import Service

    if not access.is_loopback(listener.getsockname()[0]) and not access.api_keys(config):
        log.warning("listening on %s with no API key: anyone who can reach it may use it", config.host)
    served: list[Service] = []
    signals: list[int] = []

    def on_signal(number: int) -> None:
        (service,) = served
        signals.append(number)
        if signals == [signal.SIGTERM]:
            log.info("draining %d turns for up to %g s", len(service.turns), config.timeouts.drain_s)
            service.closing.set()
        else:
            service.abort()

    def on_ready(service: Service) -> None:
        served.append(service)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        freeze_heap()
        log.info("%s is ready on %s, for %d turns at once", config.model, url(listener), service.admission.seats)

    uvloop.run(runner.run(config, Pipeline(config), listener, on_ready))
    if failure := served[0].failure:
        print(f"error: {failure}", file=sys.stderr, flush=True)
        os._exit(1)  # an ordinary exit could wait for ever on a hung thread, or crash under it
    if signal.SIGINT in signals:
        raise KeyboardInterrupt


def _allow_open_files(count: int) -> None:
    """The usual soft limit, 1,024, is below `limits.sockets`."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (count if hard == resource.RLIM_INFINITY else min(count, hard), hard)
        )
