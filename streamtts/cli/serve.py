"""`streamtts serve`."""

import argparse

from streamtts.cli.flags import add_config_flags, config_from, require_posix


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("serve", help="run the server", description="Runs the server.")
    add_config_flags(parser)
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, help="default: 8000; 0 takes any free port")
    parser.add_argument("--tls-cert", metavar="FILE", help="serve https and wss with this PEM certificate chain")
    parser.add_argument("--tls-key", metavar="FILE", help="its private key, unless that is in the same file")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    require_posix("`serve`")
    from streamtts.launch.command import run_server

    run_server(lambda: config_from(args))
