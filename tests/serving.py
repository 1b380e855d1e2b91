"""Real servers on free loopback ports: on a thread of this process, or as `streamtts serve` in another."""

import asyncio
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import httpx
import uvloop
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from streamtts.config import load_config
from streamtts.launch.fronts import Fronts
from streamtts.launch.local import local_link, local_parent
from streamtts.server.transport import webserver
from streamtts.server.transport.listener import listen, url
from streamtts.session.service import Service

PATIENCE_S = 300
# `make test-fronts` sets this, to run the same tests with the sessions in processes of their own.
FRONTS = int(os.environ.get("STREAMTTS_TEST_FRONTS", 0))


def wait_until(condition):
    """Returns the condition's first true value."""
    deadline_s = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "the condition never came true"
        time.sleep(0.02)
    return value


async def eventually(condition):
    return await asyncio.to_thread(wait_until, condition)


@dataclass
class Address:
    url: str

    @property
    def ws_url(self):
        """With no path, as the SDK takes it."""
        return self.url.replace("http", "ws", 1)

    def metric(self, name, **labels):
        """The sum of the samples of `streamtts_<name>` that have these labels."""
        # Loading the trusted certificates would take longer than the scrape.
        reply = httpx.get(f"{self.url}/metrics", timeout=PATIENCE_S, verify=False)
        families = text_string_to_metric_families(reply.text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"streamtts_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@dataclass
class Server(Address):
    """The device is in this process, where a test may reach into it. The sessions may be in fronts."""

    config: object
    device: object
    parent: object
    loop: asyncio.AbstractEventLoop

    @property
    def pipeline(self):
        return self.device.pipeline

    @property
    def seats(self):
        return self.parent.admission.seats

    def is_idle(self):
        """No turn, seat, slot or vocoder stream is held."""
        stats, turns = self.pipeline.stats(), self.parent.admission.turns
        held = (turns.taken, self.seats.taken, self.seats.queued, stats.waiting, stats.running)
        return not any(held) and not stats.vocoder_streams

    def close(self, drain=False):
        with contextlib.suppress(RuntimeError):  # the loop has closed if the server has failed or drained
            self.loop.call_soon_threadsafe(lambda: self.parent.close(drain=drain))


async def serve_device(kind, config, device, listener, ready, clock=time.monotonic):
    """Keeps the device in this process even behind fronts. Gives `ready` a `kind` of server. Returns its failure."""
    with tempfile.TemporaryDirectory() as folder, local_parent(config, device, f"{folder}/device") as parent:
        server = kind(url(listener, tls=config.tls_cert), config, device, parent, asyncio.get_running_loop())
        if config.fronts:
            with socket.create_server(f"{folder}/device", family=socket.AF_UNIX) as door:
                listening = asyncio.create_task(device.listen(door))
                await Fronts(parent, listener).run(lambda: ready.set_result(server))
                listening.cancel()
        else:
            await webserver.run(
                Service(config, local_link(parent, device), clock), listener, lambda: ready.set_result(server)
            )
    return parent.failure


@contextlib.contextmanager
def serving(*, info=None, voices=None, **keys):
    """Takes config keys, with sections as dicts. Unless told otherwise: nano, no warm-ups, an empty voice store.

    Lookahead is on, as on a GPU; a `server_process` has the CPU's default. `info` changes fields of the model's info,
    and `voices` its built-in voices. A test that patches what sessions run must ask for `fronts=0`.
    """
    from streamtts.device.startup.loading import load_pipeline
    from streamtts.device.startup.running import running

    with tempfile.TemporaryDirectory() as voice_dir:
        keys["engine"] = {"lookahead": True} | keys.get("engine", {})
        config = load_config(None, {"port": 0, "voice_dir": voice_dir, "warmups": [], "fronts": FRONTS} | plain(keys))
        pipeline = load_pipeline(config)
        pipeline.info = replace(pipeline.info, **info or {})
        listener = listen(config)
        ready = Future()

        async def main():
            async with running(config, pipeline) as device:
                pipeline.voices |= voices or {}
                return await serve_device(Server, config, device, listener, ready)

        def run():
            try:
                failure = uvloop.run(main())
                assert ready.done(), failure
            except BaseException as error:
                if ready.done():
                    raise
                ready.set_exception(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        with listener:
            server = ready.result()
            try:
                yield server
            finally:
                server.close()
                thread.join(PATIENCE_S)
                assert not thread.is_alive(), "the server did not stop"


@dataclass
class ServerProcess(Address):
    process: subprocess.Popen
    log_path: Path

    def log(self):
        """Its stdout and stderr so far."""
        return self.log_path.read_text()


@contextlib.contextmanager
def server_process(*flags, env=None, prelude="", wait=True, **keys):
    """`streamtts serve` with these flags and config keys, after the Python source `prelude`. Killed on leaving."""
    with tempfile.TemporaryDirectory() as folder:
        keys = {"port": 0, "voice_dir": f"{folder}/voices", "warmups": [], "fronts": FRONTS} | plain(keys)
        settings = [f"--set={key}={json.dumps(value)}" for key, value in keys.items()]
        program = f"{prelude}\nfrom streamtts.cli import main\nmain()"
        command = [sys.executable, "-c", program, "serve", *settings, *map(str, flags)]
        log_path = Path(folder, "log")
        with log_path.open("w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (env or {}))
        server = ServerProcess("", process, log_path)
        try:
            if wait:
                wait_until(lambda: " is ready on " in server.log() or process.poll() is not None)
                announced = re.search(r" is ready on (\S+),", server.log())
                assert announced, server.log()
                server.url = announced[1]
            yield server
        finally:
            process.kill()
            process.wait()


def plain(keys):
    """Paths become text."""
    return json.loads(json.dumps(keys, default=str))
