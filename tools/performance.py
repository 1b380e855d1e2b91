"""Measures every GPU figure of docs/performance.md, on random weights.

    python tools/performance.py FOLDER [NAME ...]

Each named run, or all of them, leaves its JSON in FOLDER. Servers start together, to save time, but only one is
under load at any moment: the others sleep.
"""

import argparse
import gc
import re
import subprocess
import sys
import time
from pathlib import Path

from streamtts.cli import main as streamtts

HIGGS, FISH, VOXCPM = "bosonai/higgs-audio-v3-tts-4b", "fishaudio/s2-pro", "openbmb/VoxCPM2"
ONE, SIXTEEN, SIXTY_FOUR = "--clients 1 --requests 8", "--clients 16 --requests 96", "--clients 64 --requests 1088"
BRIEF = [ONE, "--clients 64 --requests 256"]
# These only keep each server small enough to share the card with the others.
SHARED, SMALL = "engine.kv_positions=65536", "engine.kv_positions=16384 engine.max_batch=64 limits.turns=64"

# Model, config keys, and the arguments of each `streamtts bench`.
SERVERS = {
    "higgs": (
        HIGGS,
        f"{SHARED} limits.turns=400",
        [ONE, SIXTEEN, "--clients 32", SIXTY_FOUR, "--clients 128,256", "--clients 400 --paced --requests 400"],
    ),
    "s2-pro": (FISH, SMALL, [ONE, SIXTEEN, SIXTY_FOUR]),
    "voxcpm2": (VOXCPM, SMALL, [ONE, SIXTEEN, SIXTY_FOUR]),
    "all-on": (HIGGS, SMALL, BRIEF),
    "no-graphs": (HIGGS, f"{SMALL} graphs=false", BRIEF),
    "no-lookahead": (HIGGS, f"{SMALL} engine.lookahead=false", BRIEF),
    "no-kernels": (HIGGS, f"{SMALL} kernels=false", BRIEF),
    "s2-pro-compiled": (FISH, f"{SMALL} compile_level=partial", [ONE, SIXTY_FOUR]),
    "voxcpm2-compiled": (VOXCPM, f"{SMALL} compile_level=partial", [ONE, SIXTY_FOUR]),
    "higgs-24gb": (HIGGS, "memory_gb=24", ["--clients 16 --requests 32"]),
    "s2-pro-24gb": (FISH, "memory_gb=24", ["--clients 16 --requests 32"]),
    "voxcpm2-24gb": (VOXCPM, "memory_gb=24", ["--clients 16 --requests 32"]),
}
# Model, config keys, and the batch sizes of `streamtts bench step`.
STEPS = {
    "step-higgs": (HIGGS, "", "1,16,64,256"),
    "step-higgs-fp8": (HIGGS, "engine.fp8=true", "1,16,64,256"),
    "step-s2-pro": (FISH, "", "1,16,64"),
    "step-voxcpm2": (VOXCPM, "", "1,16,64"),
}


def flags(model: str, keys: str) -> list[str]:
    return ["--model", model, "--random-weights", *(f"--set={key}" for key in keys.split())]


def measure_servers(names: list[str], folder: Path) -> None:
    servers = {}
    try:
        for name in names:
            with (folder / f"{name}.log").open("w") as log:
                command = [sys.executable, "-m", "streamtts", "serve", "--port=0", *flags(*SERVERS[name][:2])]
                servers[name] = subprocess.Popen(command, stdout=log, stderr=log)
        urls = {name: wait_for(server, folder / f"{name}.log") for name, server in servers.items()}
        subprocess.run(["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv"], check=False)
        for name, url in urls.items():
            print(f"{name}, process {servers[name].pid}", flush=True)
            for index, arguments in enumerate(SERVERS[name][2] if url else ()):
                streamtts(["bench", f"--url={url}", f"--json={folder}/{name}.{index}.json", *arguments.split()])
    finally:
        for server in servers.values():
            server.kill()
            server.wait()


def wait_for(server: subprocess.Popen, log: Path) -> str | None:
    while not (ready := re.search(r"is ready on http(\S+),", log.read_text())):
        if server.poll() is not None:
            print(log.read_text(), file=sys.stderr)
            return None
        time.sleep(0.1)
    return "ws" + ready[1]


def measure_step(name: str, folder: Path) -> None:
    import torch

    model, keys, batches = STEPS[name]
    streamtts(["bench", "step", *flags(model, keys), f"--batch={batches}", f"--json={folder}/{name}.json"])
    gc.collect()
    torch.cuda.empty_cache()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*STEPS, *SERVERS], help=", ".join([*STEPS, *SERVERS]))
    parser.add_argument("--together", type=int, default=3, help="servers on the card at once (default: 3)")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for step in [name for name in args.names if name in STEPS]:
        measure_step(step, args.folder)
    served = [name for name in args.names if name not in STEPS]
    for first in range(0, len(served), args.together):
        measure_servers(served[first : first + args.together], args.folder)
