"""`streamtts say`: text to a WAV file, in this process or through a server."""

import argparse
import asyncio
import signal
import sys
from collections.abc import AsyncIterable
from pathlib import Path
from typing import Any

import msgspec
from tqdm import tqdm

import streamtts_client
from streamtts.cli.flags import KEYS, add_config_flags, config_from
from streamtts.contract.options import TurnOptions
from streamtts.text.wrapping import unwrap
from streamtts.textfile import decode_text, read_text
from streamtts_client import WavWriter
from streamtts_client.messages import Done, Start, Words

PROGRESS_FROM_CHARS = 400
OTHER_FORMATS = {".aac", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".webm"}


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "say",
        help="speak text into a WAV file",
        description="Speaks text into a WAV file. It loads the model itself, unless --url names a server.",
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("text", nargs="?")
    source.add_argument("--file", type=Path, help="a text file, or - for standard input")
    add = parser.add_argument
    add("-o", "--output", type=_output, required=True, metavar="OUT.wav", help="or - for standard output")
    add("--voice", default="default")
    add("--speed", type=float, default=1.0, help="from 0.5 to 2")
    add("--sample-rate", type=int, metavar="HZ", help="from 8000 to 48000 (default: the model's)")
    add("--seed", type=int, help="for repeatable speech")
    add("--url", help="a running server; an API key is read from STREAMTTS_API_KEY")
    add_config_flags(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    # All that can be refused is, before a model takes minutes to load.
    text = _read(args)
    _check_output(args.output, args.file)
    options = {"voice": args.voice, "speed": args.speed, "sample_rate": args.sample_rate, "seed": args.seed}
    start = msgspec.convert({"id": 0, **options}, Start)
    if args.url and any(vars(args).get(flag) for flag in (*KEYS, "config", "set")):
        raise ValueError("with --url the server decides the model and its config; leave those flags out")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the partial file is removed.
    asyncio.run(_say_remotely(args, text, options) if args.url else _say_locally(args, text, start))


def _output(name: str) -> Path:
    return Path("/dev/stdout" if name == "-" else name)


def _read(args: argparse.Namespace) -> str:
    if args.file is None:
        text = args.text
    else:
        text = unwrap(decode_text(sys.stdin.buffer.read()) if str(args.file) == "-" else read_text(args.file))
    if not text.strip():
        raise ValueError("there is no text to speak")
    return text


def _check_output(output: Path, source: Path | None) -> None:
    if output.is_dir():
        raise ValueError(f"cannot write {output}: it is a folder")
    if not output.parent.is_dir():
        raise ValueError(f"cannot write {output}: there is no folder {output.parent}")
    if output.suffix.lower() in OTHER_FORMATS:
        raise ValueError(f"cannot write {output}: `say` writes WAV only")
    if source and source.exists() and output.exists() and output.samefile(source):
        raise ValueError(f"cannot write {output}: it is the text file")


async def _say_locally(args: argparse.Namespace, text: str, start: Start) -> None:
    config = config_from(args)
    from streamtts.local import speak_locally  # This imports torch.

    async with speak_locally(config, TurnOptions(**msgspec.structs.asdict(start)), text) as turn:
        done = await _save(turn, turn.started.sample_rate, text, args.output)
    _report(done, args.output)


async def _say_remotely(args: argparse.Namespace, text: str, options: dict[str, Any]) -> None:
    async with streamtts_client.connect(args.url) as tts, tts.speak(text, **options) as turn:
        await _save(turn.events(), turn.sample_rate, text, args.output)
    _report(turn.done, args.output)


async def _save(events: AsyncIterable[object], sample_rate: int, text: str, output: Path) -> Done | None:
    done, spoke, position = None, False, 0
    progress = tqdm(
        total=len(text),
        disable=len(text) < PROGRESS_FROM_CHARS,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        bar_format="{percentage:3.0f}% |{bar}| {elapsed} so far, {remaining} to go",
    )
    with WavWriter(output, sample_rate) as wav, progress:
        async for event in events:
            match event:
                case bytes():
                    wav.write(event)
                    spoke = True
                case Words():
                    for word in event.words:
                        position = max(position, text.find(word.text, position, position + 4096) + len(word.text))
                    progress.update(position - progress.n)
                case Done():
                    done = event
        if not spoke:
            raise ValueError("the text has nothing in it that this model can speak")
        progress.update(len(text) - progress.n)
    return done


def _report(done: Done | None, output: Path) -> None:
    assert done, "a turn that was read to its end has ended"
    print(f"wrote {done.audio_seconds:.1f} s of speech to {output}", file=sys.stderr)
    if done.reason == "length":
        print("warning: the model ran on and was cut off, so some words may be missing", file=sys.stderr)
