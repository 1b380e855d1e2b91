"""`streamtts bench`: load a server and report what its clients saw. `streamtts bench step` times the engine alone."""

import argparse
import importlib.util
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from streamtts.bench import load
from streamtts.bench.figures import Figures, Outcome, table_heading, table_row
from streamtts.bench.prompts import Prompt, read_prompts, take
from streamtts.bench.sentences import SENTENCES
from streamtts.bench.worker import Target
from streamtts.cli.flags import add_config_flags, config_from

BUSY_WORKER_CPU = 0.7


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "bench",
        help="measure a running server",
        description="Loads a running server over websockets. An API key is read from STREAMTTS_API_KEY.",
    )
    add = parser.add_argument
    add("--url", default="ws://127.0.0.1:8000", help="the server (default: %(default)s)")
    add("--clients", type=_list_of(_count), metavar="N,N", help="one run for each count (default: 1; 64 with --rate)")
    add("--rate", type=_list_of(_positive), metavar="R,R", help="Poisson arrivals a second, not a closed loop")
    add("--paced", action="store_true", help="each client talks on in real time, in turns of several lines")
    add("--requests", type=_count, metavar="N", help="per run (default: 8 a client, 2 if paced, or 20 s of arrivals)")
    add("--file", type=Path, help="one text a line, or a Seed-TTS meta.lst (default: built-in sentences)")
    add("--lines", type=_count, metavar="N", help="lines of text in each request (default: 1; 4 if paced)")
    add("--stagger", type=_positive, default=5.0, metavar="S", help="paced clients start over this long (default: 5)")
    add("--voice", default="default")
    add("--seed", type=_seed, default=0, help="of the arrivals, and of the first request (default: 0)")
    add("--timeout", type=_positive, default=120.0, metavar="S", help="fail a request this silent (default: 120)")
    add("--workers", type=_count, metavar="N", help="processes (default: a quarter of the cores, from 2 to 8)")
    add("--wer", action="store_true", help="transcribe the audio with Whisper, after each run")
    add("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.set_defaults(run=run)

    step = parser.add_subparsers(metavar="[step]").add_parser("step", help="time one engine step, with no server")
    add_config_flags(step)
    step.add_argument("--batch", type=_list_of(_count), default=[1, 64, 256], metavar="N,N", help="default: 1,64,256")
    step.add_argument("--context", type=_count, default=320, metavar="N", help="positions in each row (default: 320)")
    step.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    step.set_defaults(run=run_step)


def run(args: argparse.Namespace) -> None:
    lines = read_prompts(args.file) if args.file else [Prompt(sentence) for sentence in SENTENCES]
    if args.wer and not (importlib.util.find_spec("jiwer") and importlib.util.find_spec("transformers")):
        raise ValueError("--wer needs the bench extra: pip install 'streamtts[bench]'")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        raise ValueError(f"--json cannot write to {args.json}")
    target = Target(
        url=args.url, voice=args.voice, seed=args.seed, paced=args.paced, timeout_s=args.timeout, keep_audio=args.wer
    )
    workers = args.workers or min(8, max(2, (os.cpu_count() or 1) // 4))
    runs: list[Figures] = []
    for clients in args.clients or [64 if args.rate else 1]:
        for rate in args.rate or [None]:
            usual = math.ceil(20 * rate) if rate else clients * (2 if args.paced else 8)
            prompts = take(lines, args.requests or usual, args.lines or (4 if args.paced else 1))
            shares = load.plan(target, prompts, clients, workers, rate, args.stagger if args.paced else 0)
            figures, outcomes = load.measure(shares, rate)
            if args.wer:
                figures.word_error = _word_error(prompts, outcomes)
            if not runs:
                print(table_heading())
            print(table_row(figures), flush=True)
            _warn(figures)
            runs.append(figures)
            if args.json:  # After every run, so that an interrupted sweep keeps what it has.
                args.json.write_bytes(msgspec.json.format(msgspec.json.encode({"runs": runs})) + b"\n")


def run_step(args: argparse.Namespace) -> None:
    from streamtts.bench import step

    step.main(config_from(args), args.batch, args.context, args.json)


def _word_error(prompts: Sequence[Prompt], outcomes: Sequence[Outcome]) -> float | None:
    import numpy as np

    from streamtts.bench import wer

    spoken = [outcome for outcome in outcomes if outcome.error is None]
    if not spoken:
        return None
    clips = [np.frombuffer(outcome.audio, "<i2") for outcome in spoken]
    return wer.packed_word_error([prompts[outcome.index].text for outcome in spoken], clips, spoken[0].sample_rate)


def _warn(figures: Figures) -> None:
    for code, count in figures.errors.items():
        print(f"  {count} failed as {code}", file=sys.stderr)
    if figures.capped:
        print(f"  {figures.capped} ran to the length cap", file=sys.stderr)
    if figures.worker_cpu > BUSY_WORKER_CPU:
        print(f"  a worker used {figures.worker_cpu:.0%} of a core: raise --workers", file=sys.stderr)


def _number(convert: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if low <= (value := convert(text)) <= high:
                return value
        except ValueError:
            pass
        kind = "a whole number" if convert is int else "a number"
        raise argparse.ArgumentTypeError(f"{text!r} is not {kind} from {low} to {high}")

    return parse


def _list_of(parse: Callable[[str], float]) -> Callable[[str], list[float]]:
    return lambda text: [parse(item) for item in text.split(",")]


_count = _number(int, 1, 1_000_000)
_seed = _number(int, 0, 2**32 - 1)
_positive = _number(float, 0.001, 100_000)
