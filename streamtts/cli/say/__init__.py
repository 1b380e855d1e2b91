"""`streamtts say`: text to a file or the speakers, in this process or through a server."""

from streamtts.cli.say.arguments import add_parser

__all__ = ["add_parser"]
