"""Measures the CPU time that each kind of process takes for an audio second of calls, with devices that cost nothing.

    python tools/link_overhead.py

The parent, the fronts and the link are the real ones. Each device is the tests' fake, in a process of its own.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--devices", type=int, default=8)
    parser.add_argument("--fronts", type=int, default=2)
    parser.add_argument("--calls", type=int, default=400)
    args = parser.parse_args()
    kinds = {"parent": ["main"], "fronts": [f"front-{index}" for index in range(args.fronts)]}
    kinds["devices' end of the link"] = [f"device-{index}" for index in range(args.devices)]

    def read() -> list[float]:
        cpu_s = [sum(server.metric("cpu_seconds_total", process=name) for name in names) for names in kinds.values()]
        return [server.metric("audio_seconds_total"), *cpu_s]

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


if __name__ == "__main__":
    main()
