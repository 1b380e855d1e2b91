"""`streamtts pull`: download a model without loading it."""

import argparse

from streamtts.cli.flags import add_config_flags, config_from


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "pull",
        help="download a model",
        description="Downloads the files that `serve` needs into the Hugging Face cache, and prints their folder.",
    )
    add_config_flags(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    config = config_from(args)
    from streamtts.models import registry

    print(registry.find_tuned(config).folder or "Random weights need no download.")
