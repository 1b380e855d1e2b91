"""`streamtts serve`: the process around the server, with its logging, signals and exit status."""

import argparse
import asyncio
import logging
import os
import resource
import signal
import socket
import sys
from functools import partial

import uvloop
from msgspec.structs import replace

from streamtts.cli.flags import add_config_flags, config_from
from streamtts.config import Config
from streamtts.launch.process import freeze_heap, start_logging
from streamtts.server.transport.listener import listen, url

log = logging.getLogger(__name__)


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("serve", help="run the server", description="Runs the server.")
    add_config_flags(parser)
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, help="default: 8000; 0 takes any free port")
    parser.add_argument("--tls-cert", metavar="FILE", help="serve https and wss with this PEM certificate chain")
    parser.add_argument("--tls-key", metavar="FILE", help="its private key, unless that is in the same file")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    config = config_from(args)
    start_logging(replace_handlers=True)
    _allow_open_files(2 * config.limits.sockets)
    with listen(config) as listener:
        _serve(config, listener)


def _serve(config: Config, listener: socket.socket) -> None:
    # Imported only now: torch takes seconds, and a wrong config or a taken port should not wait for it.
    from streamtts.device.host import Device
    from streamtts.device.startup.loading import load_pipeline
    from streamtts.device.startup.running import running
    from streamtts.launch.serving import default_fronts, serve
    from streamtts.server import keys
    from streamtts.server.middleware import access

    if not access.is_loopback(listener.getsockname()[0]) and not keys.api_keys(config):
        log.warning("listening on %s with no API key: anyone who can reach it may use it", config.host)
    signals: list[int] = []

    def on_signal(device: Device, number: int) -> None:
        signals.append(number)
        drain = signals == [signal.SIGTERM]
        if drain:
            log.info("draining %d turns for up to %g s", device.admission.turns.taken, config.timeouts.drain_s)
        device.close(drain=drain)

    def on_ready(device: Device) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal, device, number)
        freeze_heap()
        address, seats = url(listener, tls=bool(config.tls_cert)), device.description.seats
        log.info("%s is ready on %s, for %d turns at once: %s", config.model, address, seats, pipeline.placement)

    async def run() -> None:
        async with running(config, pipeline) as device:
            await serve(config, device, listener, partial(on_ready, device))
        if device.failure:
            print(f"error: {device.failure}", file=sys.stderr, flush=True)
            os._exit(1)  # an ordinary exit could wait for ever on a hung thread, or crash under it

    pipeline = load_pipeline(config)
    if config.fronts is None:
        config = replace(config, fronts=default_fronts(pipeline.device.type == "cpu"))
    uvloop.run(run())
    if signal.SIGINT in signals:
        raise KeyboardInterrupt


def _allow_open_files(count: int) -> None:
    """The usual soft limit, 1,024, is below `limits.sockets`."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (count if hard == resource.RLIM_INFINITY else min(count, hard), hard)
        )
