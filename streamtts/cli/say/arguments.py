"""The command's flags, and all that can be refused before a model takes minutes to load."""

import argparse
import asyncio
import os
import signal
from pathlib import Path
from types import FrameType
from typing import Any

import msgspec

from streamtts.cli.flags import KEYS, add_config_flags, config_from
from streamtts.cli.say.folder import Folder
from streamtts.cli.say.formats import FORMATS
from streamtts.cli.say.jobs import Job
from streamtts.cli.say.joined import Joined
from streamtts.cli.say.playing import SAMPLE_TYPES, find_speakers
from streamtts.cli.say.speaking import print_segments, speak
from streamtts_client.messages import SAMPLE_BYTES, Reference, Start

# Flags that are a turn's option of the same name, as it stands.
PLAIN_OPTIONS: dict[str, dict[str, Any]] = {
    "voice": {"metavar": "NAME", "help": "a built-in or stored voice"},
    "description": {"metavar": "TEXT", "help": "a voice or style in words"},
    "language": {"metavar": "TAG", "help": "such as en or zh-CN"},
    "speed": {"type": float, "help": "from 0.25 to 4"},
    "volume": {"type": float, "help": "a gain, from 0 to 4"},
    "sample_rate": {"type": int, "metavar": "HZ", "help": "from 8000 to 48000 (default: the model's)"},
    "encoding": {"choices": list(SAMPLE_BYTES), "help": "of WAV and raw audio"},
    "seed": {"type": int, "help": "for repeatable speech"},
    "temperature": {"type": float, "help": "from 0 (greedy) to 2"},
    "top_k": {"type": int, "metavar": "K"},
    "top_p": {"type": float, "metavar": "P"},
    "spell_out": {"action": "store_true", "default": None, "help": "put English numbers, dates and units into words"},
    "paced": {"action": "store_true", "default": None, "help": "make speech no faster than it would play"},
}


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "say",
        help="speak text into a file or through the speakers",
        description="Speaks text, files or standard input. It loads the model itself, unless --url names a server.",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("text", nargs="?")
    kinds = "plain text, .md, .html, .epub, .docx, .srt, .vtt or .jsonl"
    add("--file", type=Path, nargs="+", action="extend", help=f"{kinds}, spoken in order; - is standard input")

    add = parser.add_argument_group("where it goes").add_argument
    endings = ".wav, .mp3, .opus, .ogg, .flac, .m4a, .m4b, .aac, .pcm, .srt or .vtt"
    add("-o", "--output", metavar="FILE", help=f"{endings}; - is a WAV on standard output; FOLDER/ is a file a part")
    add("--format", choices=[ending[1:] for ending in FORMATS], help="of the files in a folder (default: wav)")
    add("--loudness", type=float, metavar="LUFS", help="level the audio to this, from -40 to -10; podcasts use -19")
    add("--subtitles", type=_output, metavar="FILE", help=".srt or .vtt")
    add("--logprobs", type=_output, metavar="FILE", help="the sampled codes and their log-probabilities, as JSON lines")
    add("--play", action="store_true", help="play through the speakers")
    add("--dry-run", action="store_true", help="print each segment as the model would get it, and speak nothing")

    add = parser.add_argument_group("how it is spoken").add_argument
    for name, form in PLAIN_OPTIONS.items():
        add(f"--{name.replace('_', '-')}", **form)
    add("--pronunciations", action="append", default=[], metavar="WRITTEN=SPOKEN", help="may be repeated")
    add("--reference", type=Path, metavar="CLIP", help="an audio file whose voice to clone")
    add("--reference-text", default="", metavar="TEXT", help="what is said in that clip")

    parser.add_argument("--url", help="a running server; an API key is read from STREAMTTS_API_KEY")
    add_config_flags(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    options = _options(args)
    if args.url and any(vars(args).get(flag) for flag in (*KEYS, "config", "set")):
        raise ValueError("with --url the server decides the model and its config; leave those flags out")
    if args.dry_run and args.url:
        raise ValueError("--dry-run reads the text as a model here would; give --model or --config in place of --url")
    if args.dry_run:
        return print_segments(config_from(args), Job(args.text, args.file, options, is_joined=True))
    output = _destination(args, options.get("encoding", "pcm_s16le"))
    job = Job(args.text, args.file, options, is_joined=isinstance(output, Joined))
    # As Ctrl-C, for which asyncio stops the job between two awaits. Windows has no SIGHUP.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)
    asyncio.run(speak(args.url or config_from(args), job, output, play=args.play))


def _interrupt(number: int, frame: FrameType | None) -> None:
    handler = signal.getsignal(signal.SIGINT)  # a shell's background jobs ignore it
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)


def _destination(args: argparse.Namespace, encoding: str) -> Joined | Folder:
    is_folder = bool(args.output and args.output.endswith(("/", os.sep)))
    refusals = {
        "say where the speech goes: -o FILE, --play or --dry-run": not (
            args.output or args.subtitles or args.logprobs or args.play
        ),
        "--subtitles and --logprobs go with one file, not a folder": is_folder and (args.subtitles or args.logprobs),
        "--format is for -o FOLDER/; a file's format follows its ending": args.format and not is_folder,
        "--loudness takes LUFS from -40 to -10": args.loudness is not None and not -40 <= args.loudness <= -10,
        "--loudness is for files of 16-bit audio; leave --play and --encoding out": args.loudness
        and (args.play or encoding != "pcm_s16le"),
        f"cannot play {encoding}; leave --encoding out": args.play and encoding not in SAMPLE_TYPES,
    }
    for refusal, applies in refusals.items():
        if applies:
            raise ValueError(refusal)
    if args.play:
        find_speakers()
    output: Joined | Folder
    if is_folder:
        output = Folder(Path(args.output), args.format or "wav", args.loudness)
    else:
        output = Joined(args.output and _output(args.output), args.subtitles, args.logprobs, args.loudness)
    output.check(
        encoding, [path for path in (*(args.file or []), args.reference, args.config) if path and path.is_file()]
    )
    return output


def _output(name: str) -> Path:
    return Path("/dev/stdout" if name == "-" else name)


def _options(args: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of `speak`."""
    options = {name: value for name in PLAIN_OPTIONS if (value := vars(args)[name]) is not None}
    if not all("=" in pair for pair in args.pronunciations):
        raise ValueError("--pronunciations takes WRITTEN=SPOKEN, such as SQL=sequel")
    options["pronunciations"] = dict(pair.split("=", 1) for pair in args.pronunciations)
    options["logprobs"] = bool(args.logprobs)
    options["paced"] = args.paced or args.play  # or a book would wait in memory to be played
    if args.reference and args.voice:
        raise ValueError("give --voice or --reference, not both")
    if args.reference:
        options["reference"] = Reference(args.reference.read_bytes(), args.reference_text)
    elif args.reference_text:
        raise ValueError("--reference-text needs --reference")
    msgspec.convert({"id": 0, **options}, Start)
    return options
