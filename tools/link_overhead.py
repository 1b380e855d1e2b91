"""Measures the CPU time that each kind of process takes for an audio second of calls, with devices that cost nothing.

    python tools/link_overhead.py

The parent, the fronts and the link are the real ones. Each device is the tests' fake, in a process of its own. A small
machine cannot run the fronts of a whole server, so the parent is then loaded by fake fronts that make only its calls.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.serving import server_process

# Stands in for `streamtts.launch.device`.
FAKE_DEVICE = """
import asyncio, functools, socket, sys, numpy, uvloop
from streamtts.device.host import Device
from streamtts.launch.process import become_child
from streamtts.link.channel import Channel
from streamtts.link.messages import ToDevice
from tests import fake

async def main(config, end, listener):
    speech = 0.2 * numpy.cos(numpy.arange(60 * fake.RATE, dtype="f") / 20)
    model = fake.FakeModel(render=lambda request: speech[: len(request.text) * fake.RATE // 15])
    device, parent = Device(model, 1000), await Channel.open(end, ToDevice)
    parent.send(device.description)
    listening = asyncio.create_task(device.listen(listener))
    await device.answer(parent)

fake.CHUNK_FRAMES = 16  # 0.32 s, half of the largest that the vocoder sends
uvloop.run(main(become_child(), *(socket.socket(fileno=int(each)) for each in sys.argv[1:])))
"""


# Stands in for `streamtts.launch.front`. A reply asks for a seat twice, and holds it for half of its length.
FAKE_FRONT = """
import asyncio, os, random, socket, sys, uvloop
from streamtts.launch.process import become_child
from streamtts.link.channel import Channel
from streamtts.link.client import Link
from streamtts.link.messages import *

async def reply(link):
    with link.parent.call(OpenTurn("")) as turn:
        await turn.next_event()
        for held_s in (0.3, 6.6):
            with link.parent.call(TakeSeat("", held_s > 1, "default")) as seat:
                await seat.next_event()
                await asyncio.sleep(held_s)
            await asyncio.sleep(0.01)
    link.send(Report(protocol="cartesia", outcome="stop", audio_s=13.8, first_audio_s=0.1, request_id="a", device=0))

async def arrive(link):
    due_s = asyncio.get_running_loop().time()
    async with asyncio.TaskGroup() as replies:
        while True:
            due_s += random.expovariate(float(os.environ["REPLIES_PER_S"]))
            await asyncio.sleep(due_s - asyncio.get_running_loop().time())
            replies.create_task(reply(link))

async def main(config, end, listener):
    channel = await Channel.open(end, ToFront)
    link = Link(channel.send)
    channel.send(Serving())
    arriving = asyncio.create_task(arrive(link))
    async for message in channel:
        link.receive(message)

uvloop.run(main(become_child(), *(socket.socket(fileno=int(each)) for each in sys.argv[1:])))
"""
REPLY_S, FAKE_FRONTS = 13.8, 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--devices", type=int, default=8)
    parser.add_argument("--fronts", type=int, default=2)
    parser.add_argument("--calls", type=int, default=400)
    parser.add_argument("--parent-calls", type=int, default=8 * 1400)
    args = parser.parse_args()
    kinds = {"parent": ["main"], "fronts": [f"front-{index}" for index in range(args.fronts)]}
    kinds["devices' end of the link"] = [f"device-{index}" for index in range(args.devices)]

    def read() -> list[float]:
        scraped = {x.name: x.samples for x in text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)}
        cpu_s = {sample.labels["process"]: sample.value for sample in scraped["streamtts_cpu_seconds"]}
        return [
            scraped["streamtts_audio_seconds"][0].value,
            *(sum(cpu_s[x] for x in names) for names in kinds.values()),
        ]

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fake_device.py").write_text(FAKE_DEVICE)
        prelude = f"import sys; sys.path += [{folder!r}, {str(Path(__file__).parents[1])!r}]\n"
        prelude += "from streamtts.launch import devices; devices.MODULE = 'fake_device'"
        with server_process(prelude=prelude, device=["cpu"] * args.devices, fronts=args.fronts) as server:
            before = read()
            load = ["bench", "--url", server.url, "--workload", f"call:{args.calls}", "--voice", "default"]
            subprocess.run([sys.executable, "-m", "streamtts", *load], check=True)
            audio_s, *cpu_s = (after - first for first, after in zip(before, read()))
        for kind, spent_s in zip(kinds, cpu_s):
            print(f"{kind}: {1e6 * spent_s / audio_s:.0f} µs of CPU for each audio second")

        Path(folder, "fake_front.py").write_text(FAKE_FRONT)
        prelude += "; from streamtts.launch import fronts; fronts.MODULE = 'fake_front'"
        env = {"REPLIES_PER_S": str(args.parent_calls / REPLY_S / FAKE_FRONTS)}
        limits = dict.fromkeys(("turns", "open_turns"), 2 * args.parent_calls)
        with server_process(
            prelude=prelude, env=env, device=["cpu"] * args.devices, fronts=FAKE_FRONTS, limits=limits
        ) as server:
            parent = psutil.Process(server.process.pid)
            time.sleep(REPLY_S)
            replies = server.log().count("outcome=stop")
            cores = parent.cpu_percent(REPLY_S) / 100
            replies = server.log().count("outcome=stop") - replies
        print(f"parent under {replies} calls: {cores:.2f} cores, {1e6 * cores / replies:.0f} µs for each audio second")


if __name__ == "__main__":
    main()
