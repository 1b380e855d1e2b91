"""`streamtts check`: whether the model speaks on this machine, and if not, which setting mends it."""

import argparse
import multiprocessing
import platform
import signal
import sys
import tempfile
from contextlib import suppress
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from streamtts import __version__
from streamtts.cli.flags import add_config_flags, config_from
from streamtts.config import Config
from streamtts.link.errors import StartupError

PLAIN_KERNELS, FLOAT32_CODEC, NO_FP8 = "kernels=false", "vocoder.dtype=float32", "engine.fp8=false"
NO_LIVE_TEXT = "live_text=never"
PACKAGES = ("torch", "triton", "numba", "numpy", "av", "transformers")


class Verdict(NamedTuple):
    # Empty for a pass.
    fault: str
    # Settings that differ from those tried, and might mend the fault.
    remedies: tuple[str, ...] = ()


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "check",
        help="prove that a model speaks on this machine",
        description="Loads the model as `serve` would, speaks, and has Whisper listen. Exits with 0 only for a pass.",
    )
    add_config_flags(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="where to save the audio (default: a new temporary folder)"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    config = config_from(args)
    from streamtts.bench import wer

    wer.require("check")
    folder = args.output or Path(tempfile.mkdtemp(prefix="streamtts-check-"))
    folder.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the child is ended too
    print(f"{'versions':12}{', '.join(_versions())}")
    fault, remedies = _attempt(config, folder)
    if not fault:
        print(f"PASS: {config.model} speaks on this machine.")
        return
    advice = f" Nor does it pass with {_flags(remedies)}." if remedies else ""
    for settings in [(remedy,) for remedy in remedies] + ([remedies] if len(remedies) > 1 else []):
        print(f"\nThat failed: {fault}. Trying with {_flags(settings)}")
        changed = config_from(argparse.Namespace(**vars(args) | {"set": [*args.set, *settings]}))
        if not _attempt(changed, folder / ",".join(settings)).fault:
            advice = f" It passes with {_flags(settings)}"
            break
    print(f"FAIL: {fault}.{advice}")
    sys.exit(1)


def _attempt(config: Config, folder: Path) -> Verdict:
    """In a process of its own: a faulted GPU stays so for its process, and a bad kernel may well crash it."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    # Forking is safe, as this process has not imported torch.
    child = multiprocessing.get_context("fork").Process(target=_in_child, args=(config, folder, theirs))
    sys.stdout.flush()
    child.start()
    theirs.close()
    try:
        verdict = ours.recv()
    except EOFError:
        child.join()
        status = child.exitcode or 0
        if status == -signal.SIGKILL:
            return Verdict("the process was killed, most likely for lack of memory")
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        return Verdict(f"the process crashed ({how})", _remedies(config, on_cpu=config.first_device == "cpu"))
    finally:
        child.kill()  # a hung actor would keep it alive
        child.join()
    if isinstance(verdict, OSError):
        raise verdict
    return verdict


def _in_child(config: Config, folder: Path, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too
    try:
        parent.send(_judge(config, folder))
    except OSError as error:  # the folder or Whisper's download, neither of which says anything of the model
        parent.send(OSError(str(error)))


def _judge(config: Config, folder: Path) -> Verdict:
    from streamtts.bench import trial
    from streamtts.device.startup.loading import load_pipeline
    from streamtts.ops.diagnosis import first_line

    pipeline = None
    try:
        pipeline = load_pipeline(config)
        rounds = trial.speak(config, pipeline)
    except Exception as error:
        if isinstance(error, StartupError) and not pipeline:  # a refusal, which names its own cure
            return Verdict(str(error).rstrip("."), (NO_FP8,) if config.engine.fp8 else ())
        fault = f"{type(error).__name__}: {first_line(error)}"
    else:
        trial.save(rounds, folder)
        faults = trial.listen(rounds)
        if list(faults) == ["tokens"]:
            return Verdict(faults["tokens"], (NO_LIVE_TEXT,))
        fault = "; ".join(faults.values())
    return Verdict(
        fault, _remedies(config, on_cpu=(pipeline.device.type if pipeline else config.first_device) == "cpu")
    )


def _remedies(config: Config, on_cpu: bool) -> tuple[str, ...]:
    has_float32_codec = config.vocoder.dtype == "float32" or (config.vocoder.dtype == "auto" and on_cpu)
    untried = {NO_FP8: config.engine.fp8, FLOAT32_CODEC: not has_float32_codec, PLAIN_KERNELS: config.kernels}
    return tuple(remedy for remedy, is_untried in untried.items() if is_untried)


def _flags(settings: tuple[str, ...]) -> str:
    return " ".join(f"--set {setting}" for setting in settings)


def _versions() -> list[str]:
    versions = [f"streamtts {__version__}", f"Python {platform.python_version()}"]
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return versions
