"""What a protocol declares, so that the rest of the server needs to know none by name."""

from collections.abc import Callable
from typing import NamedTuple

from starlette.routing import BaseRoute, Match
from starlette.types import Scope

from streamtts.link.errors import SpeechError

# Where a request's ASGI scope holds its protocol, or None if its route belongs to none.
SCOPE_KEY = "streamtts.protocol"


class Protocol(NamedTuple):
    # Labels its turns in logs and metrics.
    name: str
    routes: list[BaseRoute]
    key_header: str
    # What its own clients read in the body of an HTTP error, beside the `error` that every route gives.
    error_fields: Callable[[SpeechError], dict[str, object]] = lambda error: {}
    # Its sockets are let in without a key, with None as their `auth`, and must ask for one themselves.
    key_in_first_message: bool = False

    def serves(self, scope: Scope) -> bool:
        return any(route.matches(scope)[0] is not Match.NONE for route in self.routes)
