"""`streamtts voices`: a running server's named voices."""

import argparse
import asyncio
import sys
from pathlib import Path

from streamtts.session.text.wrapping import unwrap
from streamtts.textfile import read_text
from streamtts_client import Voices


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "voices",
        help="list, add or delete a running server's voices",
        description="Manages a running server's voices. An API key is read from STREAMTTS_API_KEY.",
    )
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    listing = actions.add_parser("list", help="print the voices' names")
    add = actions.add_parser("add", help="store a voice, replacing any of that name")
    add.add_argument("name")
    add.add_argument("clip", type=Path, help="WAV, FLAC, MP3, Ogg or WebM")
    transcript = add.add_mutually_exclusive_group()
    transcript.add_argument("--text", default="", help="what is said in the clip")
    transcript.add_argument("--text-file", type=Path, metavar="FILE", help="the same, from a file")
    delete = actions.add_parser("delete", help="delete a stored voice")
    delete.add_argument("name")
    for action, run in ((listing, _list), (add, _add), (delete, _delete)):
        action.add_argument("--url", default="http://127.0.0.1:8000", help="the server (default: %(default)s)")
        action.set_defaults(run=run)


def _list(args: argparse.Namespace) -> None:
    print(*(voice.name for voice in asyncio.run(Voices(args.url).list())), sep="\n")


def _add(args: argparse.Namespace) -> None:
    text = unwrap(read_text(args.text_file)) if args.text_file else args.text
    for warning in asyncio.run(Voices(args.url).add(args.name, args.clip.read_bytes(), text)).warnings:
        print(f"warning: {warning}", file=sys.stderr)


def _delete(args: argparse.Namespace) -> None:
    asyncio.run(Voices(args.url).delete(args.name))
