"""Measures what Ray Serve adds to first audio, and how many audio frames a second it carries.

. configs/ray.env && tools/loopback_only.sh .venv-ray/bin/python tools/ray_overhead.py

Without that file it measures Ray's Python proxy. Clients connect as stock ones do, offering compression.
"""

import argparse
import asyncio
import contextlib
import math
import multiprocessing
import random
import socket
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import psutil
import ray
import uvicorn
import uvloop
import websockets
from ray import serve
from starlette.applications import Starlette
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket

import streamtts_client
from streamtts.bench.figures import percentile
from streamtts.bench.sentences import SENTENCES
from streamtts.ray_serve import build, tune_uvicorn

RAY_PORT, DIRECT_PORT = 8000, 8001
# A steady chunk: 0.64 s of 16-bit audio at 24 kHz.
FRAME_BYTES = 30_720
SOCKETS = 128
# A rate is carried if 95% of frames are less late than this, the lead at which the vocoder calls a stream low.
LATE_S = 0.12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=64, help="through each front (default: 64)")
    parser.add_argument("--seconds", type=float, default=5, help="at each frame rate (default: 5)")
    parser.add_argument("--port", type=int, default=RAY_PORT, help="30000 is a replica's own, under direct ingress")
    args = parser.parse_args()
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        sys.exit("Ray probes outside addresses: run this through tools/loopback_only.sh")
    ray.init(address="local", include_dashboard=False, logging_level="ERROR", log_to_driver=False)
    serve.start(http_options={"host": "127.0.0.1", "port": RAY_PORT})

    if args.turns:
        serve.run(build({"device": "cpu", "cpu_threads": 1}))
        flags = f"--device cpu --set cpu_threads=1 --port {DIRECT_PORT}".split()
        direct = subprocess.Popen([sys.executable, "-m", "streamtts", "serve", *flags], stderr=subprocess.DEVNULL)
        with ending(direct.kill, direct.wait):
            uvloop.run(compare_first_audio(args.turns))

    serve.run(serve.deployment(max_ongoing_requests=2 * SOCKETS)(serve.ingress(frame_source)()).bind())
    source = multiprocessing.get_context("spawn").Process(target=serve_frames_directly)
    source.start()
    with ending(source.kill, source.join):
        for name, port in (("Ray", args.port), ("direct", DIRECT_PORT)):
            print(f"{name} carries {uvloop.run(find_frame_rate(port, args.seconds))} frames a second", flush=True)
    serve.shutdown()


@contextlib.contextmanager
def ending(kill: Callable[[], None], wait: Callable[[], object]) -> Iterator[None]:
    try:
        yield
    finally:
        kill()
        wait()


async def listening(port: int) -> None:
    async with asyncio.timeout(300):
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            await asyncio.sleep(0.2)


async def compare_first_audio(turns: int) -> None:
    """Each sentence is spoken through one front and then the other, with the same seed."""

    async def first_audio_ms(client: streamtts_client.Client, index: int) -> float:
        started_s = time.monotonic()
        async with client.speak(SENTENCES[index % len(SENTENCES)], seed=index) as turn:
            await anext(aiter(turn))
            elapsed_s = time.monotonic() - started_s
            await turn.read()
        return 1000 * elapsed_s

    await listening(DIRECT_PORT)
    async with (
        streamtts_client.connect(f"ws://127.0.0.1:{DIRECT_PORT}", timeout_s=300) as direct,
        streamtts_client.connect(f"ws://127.0.0.1:{RAY_PORT}") as proxied,
    ):
        pairs = [(await first_audio_ms(direct, i), await first_audio_ms(proxied, i)) for i in range(turns)]
    columns = {"direct": [a for a, _ in pairs], "Ray": [b for _, b in pairs], "added": [b - a for a, b in pairs]}
    for name, values in columns.items():
        p50_ms, p95_ms = statistics.median(values), percentile(values, 95)
        print(f"first audio, {name}: p50 {p50_ms:.1f} ms, p95 {p95_ms:.1f} ms", flush=True)


def frame_source() -> Starlette:
    """Stands in for the model, which on a small machine cannot fill the proxy. Each frame says when it was due."""
    tune_uvicorn()
    noise = random.Random(0).randbytes(FRAME_BYTES - 8)  # speech compresses hardly better

    async def stream(websocket: WebSocket) -> None:
        await websocket.accept()
        first_s, period_s, count = await websocket.receive_json()
        for due_s in (first_s + index * period_s for index in range(count)):
            await asyncio.sleep(due_s - time.monotonic())
            await websocket.send_bytes(struct.pack("d", due_s) + noise)
        await websocket.close()

    return Starlette(routes=[WebSocketRoute("/", stream)])


def serve_frames_directly() -> None:
    uvicorn.run(frame_source(), host="127.0.0.1", port=DIRECT_PORT, ws_per_message_deflate=False, log_level="warning")


async def find_frame_rate(port: int, seconds: float) -> int:
    """The highest that was carried, to within a tenth."""
    await listening(port)
    carried, failed = 0, math.inf
    while failed > 1.1 * max(carried, 50):
        rate = max(200, 2 * carried) if failed == math.inf else round((carried + failed) / 2)
        late_s = await lateness_s(port, rate, seconds)
        print(f"  {rate} frames a second: p95 {1000 * late_s:.1f} ms late", flush=True)
        carried, failed = (rate, failed) if late_s < LATE_S else (carried, rate)
    return carried


async def lateness_s(port: int, rate: int, seconds: float) -> float:
    period_s, phases = SOCKETS / rate, random.Random(0)

    async def listen(link: websockets.ClientConnection) -> list[float]:
        await link.send(f"[{zero_s + phases.random() * period_s}, {period_s}, {max(1, round(seconds / period_s))}]")
        return [time.monotonic() - struct.unpack_from("d", frame)[0] async for frame in link]

    links = [await websockets.connect(f"ws://127.0.0.1:{port}", proxy=None) for _ in range(SOCKETS)]
    zero_s = time.monotonic() + 1  # one clock for all of a machine's processes
    return percentile([late_s for some in await asyncio.gather(*map(listen, links)) for late_s in some], 95)


if __name__ == "__main__":
    main()
