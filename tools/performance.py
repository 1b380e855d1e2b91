"""Measures the GPU figures of docs/performance.md, on random weights.

    python tools/performance.py FOLDER [NAME[=WORKLOADS] ...]

Each named run leaves its log and JSON in FOLDER. With no names it takes the main tables, in about five minutes on an
H100. `higgs=voice:256,mp3:64` runs those workloads in place of the name's own. One server is under load at a time.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from streamtts.cli import main as streamtts

HIGGS, FISH, VOXCPM = "bosonai/higgs-audio-v3-tts-4b", "fishaudio/s2-pro", "openbmb/VoxCPM2"
QWEN, SMALL_QWEN = "Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice", "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"
CLONING, BRIEF = "clone:1:4,clone:16,voice:256", "voice:1:3,voice:64:4"


class Server(NamedTuple):
    model: str
    # Arguments of `streamtts bench`, or just its workloads.
    loads: list[str]
    keys: str = ""
    # With a limit, it shares the card with its neighbours in the list of names. Without, it has the card to itself.
    memory_gb: int | None = None


TABLES = {
    # These come first: starting side by side, they compile most kernels for the rest.
    "higgs-24gb": Server(HIGGS, ["voice:16:3"], memory_gb=24),
    "s2-pro-24gb": Server(FISH, ["voice:16:3"], memory_gb=24),
    "voxcpm2-24gb": Server(VOXCPM, ["voice:16:3"], memory_gb=24),
    "qwen3-8gb": Server(SMALL_QWEN, ["plain:8:3"], memory_gb=8),
    "higgs": Server(
        HIGGS, ["voice:1:3,voice:64,voice:256,voices:256,clone:1:4,clone:16,mp3:256,speed:256,call:1000,call:2000"]
    ),
    "qwen3": Server(QWEN, ["plain:1:3,plain:64,plain:512", "--rate 20 --requests 120"]),
    "s2-pro": Server(FISH, [CLONING]),
    "voxcpm2": Server(VOXCPM, [CLONING]),
    "higgs-fp8": Server(HIGGS, ["voice:256"], "engine.fp8=true"),
}
SERVERS = TABLES | {
    "all-on": Server(HIGGS, [BRIEF], memory_gb=20),
    "no-graphs": Server(HIGGS, [BRIEF], "graphs=false", 20),
    "no-lookahead": Server(HIGGS, [BRIEF], "engine.lookahead=false", 20),
    "no-kernels": Server(HIGGS, [BRIEF], "kernels=false", 20),
    "s2-pro-compiled": Server(FISH, [BRIEF], "compile_level=partial", 24),
    "voxcpm2-compiled": Server(VOXCPM, [BRIEF], "compile_level=partial", 24),
}
# Model, and the arguments of `streamtts bench step`.
STEPS = {
    "step-higgs": (HIGGS, "--context=400 --shared=304 --batch=1,16,64,256,512"),
    "step-higgs-fp8": (HIGGS, "--context=400 --shared=304 --batch=1,16,64,256,512 --set=engine.fp8=true"),
    "step-s2-pro": (FISH, "--context=400 --shared=304 --batch=1,16,64,256"),
    "step-voxcpm2": (VOXCPM, "--context=224 --shared=112 --batch=1,16,64,256"),
    "step-qwen3": (QWEN, "--batch=1,16,64"),
}
# Every server imports torch at the outset, and then waits for its turn at the card.
WAITING = "import sys, torch; from streamtts.cli import main; sys.stdin.readline() and main()"
BEGAN_S = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - BEGAN_S:3.0f} s] {text}", flush=True)


def spawn(name: str, server: Server, args: argparse.Namespace) -> subprocess.Popen:
    keys = [*server.keys.split(), f"memory_gb={server.memory_gb or 'null'}", f"voice_dir={args.folder}/voices"]
    flags = [f"--model={args.model or server.model}", *(f"--set={key}" for key in keys + args.set)]
    with (args.folder / f"{name}.log").open("w") as log:
        command = [sys.executable, "-c", WAITING, "serve", "--port=0", "--random-weights", *flags]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)


def wait_for(process: subprocess.Popen, log: Path) -> re.Match | None:
    while not (ready := re.search(r"is ready on (http\S+),.*", log.read_text())):
        if process.poll() is not None:
            say(f"{log.stem} did not start:\n{log.read_text()[-1500:]}")
            return None
        time.sleep(0.05)
    return ready


def measure(servers: dict[str, Server], processes: dict[str, subprocess.Popen], folder: Path) -> None:
    for name in servers:
        processes[name].stdin.write(b"go\n")
        processes[name].stdin.flush()
    started = {name: wait_for(processes[name], folder / f"{name}.log") for name in servers}
    for name, ready in started.items():
        for index, load in enumerate(servers[name].loads if ready else ()):
            say(f"{name} {ready[0]}")
            arguments = load.split() if load.startswith("-") else ["--workload", load]
            try:
                streamtts(
                    ["bench", f"--url={ready[1]}", "--timeout=15", f"--json={folder}/{name}.{index}.json", *arguments]
                )
            except SystemExit as ending:
                if ending.code == 130:
                    raise
                say((folder / f"{name}.log").read_text()[-1500:])
        processes[name].kill()
    for name in servers:
        processes[name].wait()


def groups(servers: dict[str, Server], card_gb: int) -> list[dict[str, Server]]:
    """Runs of neighbours that fit on the card together."""
    found: list[dict[str, Server]] = []
    free_gb = 0
    for name, server in servers.items():
        if (needed_gb := server.memory_gb or card_gb) > free_gb:
            found.append({})
            free_gb = card_gb
        found[-1][name] = server
        free_gb -= needed_gb
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(TABLES), help=", ".join([*SERVERS, *STEPS]))
    parser.add_argument("--card-gb", type=int, default=80, help="the card's memory (default: 80)")
    parser.add_argument("--model", help="serve this in place of each run's model, to try the tool on a CPU")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every server")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    servers = {}
    for name, _, loads in (name.partition("=") for name in args.names if name not in STEPS):
        if name not in SERVERS:
            parser.error(f"there is no run named {name}")
        servers[name] = SERVERS[name]._replace(loads=[loads]) if loads else SERVERS[name]
    processes = {name: spawn(name, server, args) for name, server in servers.items()}
    try:
        for group in groups(servers, args.card_gb):
            measure(group, processes, args.folder)
    finally:
        for process in processes.values():
            process.kill()
            process.wait()
    for name in filter(STEPS.__contains__, args.names):
        say(name)
        model, arguments = STEPS[name]
        flags = [f"--model={args.model or model}", "--random-weights", f"--json={args.folder}/{name}.json"]
        subprocess.run([sys.executable, "-m", "streamtts", "bench", "step", *flags, *arguments.split()], check=False)
    say("done")


if __name__ == "__main__":
    main()
