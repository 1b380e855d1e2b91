"""Measures the GPU figures of docs/performance.md, on random weights.

    python tools/performance.py FOLDER [NAME[=ROWS] ...]

With no names it takes the main tables, in about thirteen minutes. `higgs=voice:256,mp3:64` runs those rows in
place of the name's own. A row is a workload of `streamtts bench`, or `poisson:RATE:REQUESTS`. One server is under load
at a time. Each row is printed and added to FOLDER/figures.json as it ends, and one that fails does not stop the rest.
"""

import argparse
import contextlib
import io
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from streamtts.cli import main as streamtts

HIGGS, FISH, VOXCPM = "bosonai/higgs-audio-v3-tts-4b", "fishaudio/s2-pro", "openbmb/VoxCPM2"
QWEN, SMALL_QWEN = "Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice", "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"
CLONING, BRIEF = "clone:1:4,clone:16,voice:256", "voice:1:3,voice:64:4"
HIGGS_CALLS = "call:1000,call:1000+book:256,barge:1200,call:1400,call:1500"


class Server(NamedTuple):
    model: str
    rows: str
    keys: str = ""
    # With a limit, it shares the card with its neighbours in the list of names. Without, it has the card to itself.
    memory_gb: int | None = None


TABLES = {
    # These come first: starting side by side, they compile most kernels for the rest.
    "higgs-24gb": Server(HIGGS, "voice:16:3", memory_gb=24),
    "s2-pro-24gb": Server(FISH, "voice:16:3", memory_gb=24),
    "voxcpm2-24gb": Server(VOXCPM, "voice:16:3", memory_gb=24),
    "qwen3-8gb": Server(SMALL_QWEN, "plain:8:3", memory_gb=8),
    "higgs": Server(HIGGS, f"voice:1:3,voice:64,voice:256,voices:256,clone:1:4,clone:16,mp3:256,{HIGGS_CALLS}"),
    "qwen3": Server(
        QWEN, "plain:1:4,poisson:20:160,plain:64,plain:512,call:10,call:1400,call:2200,call:2600,uneven:100"
    ),
    "qwen3-whole": Server(QWEN, "call:10", "live_text=never"),
    "s2-pro": Server(FISH, CLONING),
    "voxcpm2": Server(VOXCPM, CLONING),
    "higgs-fp8": Server(HIGGS, "voice:256,call:2000", "engine.fp8=true"),
}
SERVERS = TABLES | {
    "higgs-estimated": Server(HIGGS, "voice:256", "word_times=estimated"),
    "qwen3-base-8gb": Server(SMALL_QWEN.replace("CustomVoice", "Base"), "voice:8:3", memory_gb=8),
    "all-on": Server(HIGGS, BRIEF, memory_gb=20),
    "no-graphs": Server(HIGGS, BRIEF, "graphs=false", 20),
    "no-lookahead": Server(HIGGS, BRIEF, "engine.lookahead=false", 20),
    "no-kernels": Server(HIGGS, BRIEF, "kernels=false", 20),
    "s2-pro-compiled": Server(FISH, BRIEF, "compile_level=partial", 24),
    "voxcpm2-compiled": Server(VOXCPM, BRIEF, "compile_level=partial", 24),
}
# Model, and the arguments of `streamtts bench step`.
STEPS = {
    "step-higgs": (HIGGS, "--context=400 --shared=304 --batch=1,16,64,256,512"),
    "step-higgs-fp8": (HIGGS, "--context=400 --shared=304 --batch=1,16,64,256,512 --set=engine.fp8=true"),
    "step-s2-pro": (FISH, "--context=400 --shared=304 --batch=1,16,64,256"),
    "step-voxcpm2": (VOXCPM, "--context=224 --shared=112 --batch=1,16,64,256"),
    "step-qwen3": (QWEN, "--batch=1,16,64"),
}
START_TIMEOUT_S = 150
ROW = (
    "first audio {first_audio_p50_ms!s:.6} / {first_audio_p95_ms!s:.6} ms  from a token {from_token_p50_ms!s:.6}  "
    "RTF {rtf!s:.5}  {xrt:6.1f} xRT  "
    "{requests:5} requests, {failures} failed, {streams_with_long_gaps} with gaps over 20 ms "
    "(longest {longest_gap_ms:.0f}), {peak_streams} at once, clients' CPU {worker_cpu:.2f}"
)
BEGAN_S = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - BEGAN_S:3.0f} s] {text}", flush=True)


def spawn(name: str, server: Server, args: argparse.Namespace) -> subprocess.Popen:
    keys = [*server.keys.split(), f"memory_gb={server.memory_gb or 'null'}", f"voice_dir={args.scratch}/{name}"]
    flags = [f"--model={args.model or server.model}", *(f"--set={key}" for key in keys + args.set)]
    with (args.folder / f"{name}.log").open("w") as log:
        command = [sys.executable, "-m", "streamtts", "serve", "--port=0", "--random-weights", *flags]
        return subprocess.Popen(command, stdout=log, stderr=log)


def stop(process: subprocess.Popen) -> None:
    """Returns once its device process has given back the card's memory."""
    process.terminate()
    process.wait()


def wait_for(process: subprocess.Popen, log: Path, until_s: float) -> re.Match | None:
    while not (ready := re.search(r"is ready on (http\S+),.*", log.read_text())):
        if process.poll() is not None or time.monotonic() > until_s:
            say(f"{log.stem} did not start:\n{log.read_text()[-1500:]}")
            return None
        time.sleep(0.05)
    say(f"{log.stem} {ready[0]}")
    return ready


def bench(url: str, row: str, voice: str, file: Path) -> list[dict]:
    """The figures of each of the row's workloads, if all had requests that were answered."""
    match row.split(":"):
        case ["poisson", rate, requests]:
            flags = [f"--rate={rate}", f"--requests={requests}"]
        case _:
            flags = [f"--workload={row}", *([f"--voice={voice}"] if voice else [])]
    file.unlink(missing_ok=True)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            streamtts(["bench", f"--url={url}", "--timeout=15", "--workers=8", f"--json={file}", *flags])
    except SystemExit as ending:
        if ending.code == 130:
            raise
    except Exception as error:
        say(repr(error))
    runs = json.loads(file.read_text())["runs"] if file.exists() else []
    return runs if all(run["audio_s"] for run in runs) else []


def measure(servers: dict[str, Server], processes: dict[str, subprocess.Popen], args: argparse.Namespace) -> bool:
    """Returns whether every row gave figures."""
    until_s, results = time.monotonic() + START_TIMEOUT_S, args.folder / "figures.json"
    started = {name: wait_for(processes[name], args.folder / f"{name}.log", until_s) for name in servers}
    complete = all(started.values())
    for name, ready in started.items():
        for row in servers[name].rows.split(",") if ready else ():
            voice = "default" if servers[name].model == QWEN else ""  # it has presets, and cannot store a voice
            for figures in (answered := bench(ready[1], row, voice, args.scratch / "row.json")):
                say(f"{name:12} {row:14} {ROW.format(**figures)}")
                runs = json.loads(results.read_text())["runs"] if results.exists() else []
                results.write_text(json.dumps({"runs": [*runs, {"server": name, "row": row} | figures]}, indent=1))
            if not answered:
                say(f"{name} {row} failed:\n{(args.folder / f'{name}.log').read_text()[-800:]}")
                complete = False
        processes[name].terminate()
    return complete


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
    for name, _, rows in (name.partition("=") for name in args.names if name not in STEPS):
        if name not in SERVERS:
            parser.error(f"there is no run named {name}")
        servers[name] = SERVERS[name]._replace(rows=rows or SERVERS[name].rows)
    complete = []
    for group in groups(servers, args.card_gb):
        with contextlib.ExitStack() as stack:
            args.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            processes = {name: spawn(name, server, args) for name, server in group.items()}
            for process in processes.values():
                stack.callback(stop, process)
            complete.append(measure(group, processes, args))
    for name in filter(STEPS.__contains__, args.names):
        say(name)
        model, arguments = STEPS[name]
        flags = [f"--model={args.model or model}", "--random-weights", f"--json={args.folder}/{name}.json"]
        command = [sys.executable, "-m", "streamtts", "bench", "step", *flags, *arguments.split()]
        complete.append(subprocess.call(command) == 0)
    say("done")
    sys.exit(0 if all(complete) else "some rows gave no figures")


if __name__ == "__main__":
    main()
