"""The command line: the parser, and errors as one line each. Torch is imported only by a command that needs it."""

import argparse

from streamtts import __version__
from streamtts.cli import bench, check, pull, say, serve, voices
from streamtts.link.errors import SpeechError, StartupError
from streamtts_client import TTSError

COMMANDS = (serve, check, pull, say, voices, bench)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="streamtts", description="A self-hosted, real-time text-to-speech server.")
    parser.add_argument("--version", action="version", version=f"streamtts {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        command.add_parser(subparsers)
    args = parser.parse_args(argv)
    try:
        args.run(args)
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")
    except MemoryError:
        parser.exit(1, "error: out of memory\n")
    except (StartupError, SpeechError, TTSError, OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
