"""`streamtts bench`: load a server and report what its clients saw. `streamtts bench step` times the engine alone."""

import argparse
import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from streamtts.bench.figures import Figures, Outcome, table_heading, table_row
from streamtts.bench.prompts import Prompt, read_prompts, take
from streamtts.bench.sentences import SENTENCES
from streamtts.bench.workloads import FORMATS, WORKLOADS, Target, Workload, stored_voices
from streamtts.cli.flags import add_config_flags, config_from, require_posix
from streamtts.config.cores import usable_cores

BUSY_WORKER_CPU = 0.7
Run = tuple[list[Prompt], Figures, list[Outcome]]


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "bench",
        help="measure a running server",
        description="Loads a running server. An API key is read from STREAMTTS_API_KEY.",
    )
    add = parser.add_argument
    add("--url", default="ws://127.0.0.1:8000", help="the server (default: %(default)s)")
    add(
        "--workload",
        type=_list_of(lambda mix: [_workload(part) for part in mix.split("+")]),
        metavar="KIND:CLIENTS[:SECONDS],...",
        help=f"one timed run for each, or for several joined by +; the kinds are {', '.join(WORKLOADS)}",
    )
    add("--protocol", choices=FORMATS, help="default: native, or the workload's")
    add("--format", help="pcm, mulaw, alaw, wav, mp3, opus, aac or flac (default: the protocol's, or the workload's)")
    add("--clients", type=_list_of(_count), metavar="N,N", help="one run for each count (default: 1; 64 with --rate)")
    add("--rate", type=_list_of(_positive), metavar="R,R", help="Poisson arrivals a second, not a closed loop")
    add("--paced", action="store_true", help="each client talks on in real time, in turns of several lines")
    add("--requests", type=_count, metavar="N", help="per run (default: 8 a client, 2 if paced, or 20 s of arrivals)")
    add("--file", type=Path, help="one text a line, or a Seed-TTS meta.lst (default: built-in sentences)")
    add("--lines", type=_count, metavar="N", help="lines of text in each request (default: 1; 4 if paced)")
    add("--stagger", type=_positive, default=5.0, metavar="S", help="paced clients start over this long (default: 5)")
    add("--voice", help="default: default, or voices that the workload stores")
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
    step.add_argument(
        "--shared", type=int, default=0, metavar="N", help="of those, how many are one voice's (default: 0)"
    )
    step.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    step.set_defaults(run=run_step)


def run(args: argparse.Namespace) -> None:
    require_posix("`bench`")
    lines = read_prompts(args.file) if args.file else [Prompt(sentence) for sentence in SENTENCES]
    if args.wer:
        from streamtts.bench import wer

        wer.require("--wer")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        raise ValueError(f"--json cannot write to {args.json}")
    if args.workload and (args.clients or args.rate or args.requests or args.paced):
        raise ValueError("--workload says how many clients run and for how long: leave out the flags that do the same")
    workers = args.workers or min(8, max(2, usable_cores() // 4))
    runs: list[Figures] = []
    for prompts, figures, outcomes in (_timed_runs if args.workload else _counted_runs)(args, lines, workers):
        if args.wer:
            figures.word_error = _word_error(prompts, outcomes)
        if not runs:
            print(table_heading())
        print(table_row(figures), flush=True)
        _warn(figures)
        runs.append(figures)
        if args.json:  # After every run, so that an interrupted sweep keeps what it has.
            args.json.write_bytes(msgspec.json.format(msgspec.json.encode({"runs": runs})) + b"\n")


def _counted_runs(args: argparse.Namespace, lines: list[Prompt], workers: int) -> Iterator[Run]:
    from streamtts.bench import load

    target = _target(args, lines, {"paced": args.paced})
    for clients in args.clients or [64 if args.rate else 1]:
        for rate in args.rate or [None]:
            usual = math.ceil(20 * rate) if rate else clients * (2 if args.paced else 8)
            prompts = take(lines, args.requests or usual, args.lines or (4 if args.paced else 1))
            shares = load.plan(target, prompts, clients, workers, rate, args.stagger if args.paced else 0)
            yield prompts, *load.measure(shares, rate)


def _timed_runs(args: argparse.Namespace, lines: list[Prompt], workers: int) -> Iterator[Run]:
    """Loads that are joined by a + run together, for as long as the longest, and each gets a row."""
    from streamtts.bench import load

    targets = [[_target(args, lines, workload.settings) for _, _, workload in mix] for mix in args.workload]
    for mix, mix_targets in zip(args.workload, targets):
        steady_s = max(workload.settled_s for *_, workload in mix), max(workload.end_s for *_, workload in mix)
        parts = []
        with contextlib.ExitStack() as stack:
            for target, (name, clients, workload) in zip(mix_targets, mix):
                prompts = take(lines, len(lines), args.lines or workload.lines)
                if workload.stored and not args.voice:
                    target = stack.enter_context(stored_voices(target, workload.stored, workload.clip_s))
                shares = load.plan_timed(target, prompts, clients, workers, workload._replace(end_s=steady_s[1]))
                parts.append((name, prompts, shares))
            reports = iter(load.carry_out([share for *_, shares in parts for share in shares]))
        for name, prompts, shares in parts:
            figures, outcomes = load.figures_of(shares, [next(reports) for _ in shares], None, steady_s)
            figures.workload = name
            yield prompts, figures, outcomes


def _target(args: argparse.Namespace, lines: list[Prompt], settings: dict[str, Any]) -> Target:
    protocol = args.protocol or settings.get("protocol", "native")
    format = args.format or settings.get("format") or FORMATS[protocol][0]
    settings = settings | {"protocol": protocol, "format": format}
    target = Target(
        **settings,
        url=args.url,
        voices=(args.voice or "default",),
        seed=args.seed,
        timeout_s=args.timeout,
        keep_audio=args.wer,
    )
    if format not in FORMATS[protocol]:
        raise ValueError(f"the {protocol} protocol has no {format}; --format takes {', '.join(FORMATS[protocol])}")
    if target.paced and protocol not in ("native", "cartesia"):
        raise ValueError("calls and --paced need a socket: --protocol native or cartesia")
    if protocol == "elevenlabs" and (target.clones or any(line.clip for line in lines)):
        raise ValueError("the elevenlabs protocol cannot carry a clip")
    return target


def run_step(args: argparse.Namespace) -> None:
    config = config_from(args)
    from streamtts.bench import step

    step.main(config, args.batch, args.context, args.shared, args.json)


def _word_error(prompts: Sequence[Prompt], outcomes: Sequence[Outcome]) -> float | None:
    import numpy as np

    from streamtts.bench import wer

    spoken = [outcome for outcome in outcomes if outcome.error is None]
    if not spoken:
        return None
    texts = [prompts[outcome.index % len(prompts)].text for outcome in spoken]
    clips = [np.frombuffer(outcome.audio, "<i2") for outcome in spoken]
    return wer.packed_word_error(texts, clips, spoken[0].sample_rate)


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


def _workload(text: str) -> tuple[str, float, Workload]:
    match text.split(":"):
        case [name, clients] if name in WORKLOADS:
            return name, _count(clients), WORKLOADS[name]
        case [name, clients, seconds] if name in WORKLOADS:
            end_s = _number(float, WORKLOADS[name].settled_s + 0.5, 100_000)(seconds)
            return name, _count(clients), WORKLOADS[name]._replace(end_s=end_s)
    raise argparse.ArgumentTypeError(f"{text!r} is not KIND:CLIENTS[:SECONDS], with a kind of {', '.join(WORKLOADS)}")


def _list_of(parse: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [parse(item) for item in text.split(",")]


_count = _number(int, 1, 1_000_000)
_seed = _number(int, 0, 2**32 - 1)
_positive = _number(float, 0.001, 100_000)
