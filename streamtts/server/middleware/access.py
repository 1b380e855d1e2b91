"""Who may use the server: a key or a token, and the Host and Origin checks that keep other websites out."""

import ipaddress
from collections.abc import Sequence
from fnmatch import fnmatchcase

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from streamtts.config import Config
from streamtts.config.keys import api_keys
from streamtts.link.errors import SpeechError
from streamtts.server.keys import ANYONE, Caller, identify
from streamtts.server.protocol import SCOPE_KEY, Protocol
from streamtts.server.responses import refuse

PROBES = ("/health", "/ready")
# A token that could make another would never expire.
CLOSED_TO_TOKENS = ("/access-token", "/v1/single-use-token", "/metrics")
# Nobody can register these names, so no website can rebind one. Docker and Podman call their host by the last two.
LOCAL_HOSTS = ("localhost", "*.localhost", "host.docker.internal", "host.containers.internal")
# A browser cannot set a header on a websocket.
KEY_PARAMETERS = ("api_key", "access_token", "authorization", "single_use_token")
KEY_SUBPROTOCOL = "openai-insecure-api-key."


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


class Access:
    """ASGI middleware. It looks at a request's head only, and leaves its protocol and its caller in the scope."""

    def __init__(self, app: ASGIApp, config: Config, protocols: Sequence[Protocol]) -> None:
        self._app = app
        self._protocols = protocols
        self._keys = api_keys(config)
        # Each is good on every route, so that a client of one protocol can reach the voices' routes too.
        self._key_headers = dict.fromkeys(protocol.key_header for protocol in protocols)
        self._origins = config.allowed_origins
        self._hosts = [host.lower() for host in (*LOCAL_HOSTS, config.host, *config.allowed_hosts)]
        # A server bound wider is reached by names that we cannot guess, such as a container's.
        self._any_host = not config.allowed_hosts and not is_loopback(config.host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scope[SCOPE_KEY] = next((protocol for protocol in self._protocols if protocol.serves(scope)), None)
            try:
                if (caller := self._admit(HTTPConnection(scope))) and caller.claim_id:
                    await caller.spend(scope["app"].state.service.link)
                scope["auth"] = caller
            except SpeechError as error:
                await refuse(error, scope, receive, send)
                return
        await self._app(scope, receive, send)

    def _admit(self, request: HTTPConnection) -> Caller | None:
        """None if the route needs no key, or will ask for it."""
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "").rstrip("/"))
        if path in PROBES:
            return None
        host = request.headers.get("host", "").lower()
        known_host = self._is_known(host)
        if not known_host and not self._any_host:
            raise SpeechError("forbidden", "the Host header names a host that is not in allowed_hosts")
        if path in ("", "/") or path.startswith("/web/"):
            return None
        origin = request.headers.get("origin")
        if origin is not None and origin not in self._origins and "*" not in self._origins:
            if origin.partition("://")[2].lower() != host:
                raise SpeechError("forbidden", "the Origin header names a site that is not in allowed_origins")
            # A site that rebinds its name to our address is its own origin, but it has no key.
            if not known_host and not self._keys:
                raise SpeechError("forbidden", "a browser needs this host to be in allowed_hosts, or a key to be set")
        return self._identify(request, path) if self._keys else ANYONE

    def _is_known(self, host: str) -> bool:
        """An address in figures cannot be rebound, so it needs no listing."""
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        return _address(name) is not None or any(fnmatchcase(name, pattern) for pattern in self._hosts)

    def _identify(self, request: HTTPConnection, path: str) -> Caller | None:
        offered = [_header_secret(request, name) for name in self._key_headers]
        offered += [request.query_params.get(name, "").removeprefix("Bearer ") for name in KEY_PARAMETERS]
        subprotocols = request.scope.get("subprotocols", ())
        offered += [name.removeprefix(KEY_SUBPROTOCOL) for name in subprotocols if name.startswith(KEY_SUBPROTOCOL)][:1]
        protocol: Protocol | None = request.scope[SCOPE_KEY]
        if not any(offered) and request.scope["type"] == "websocket" and protocol and protocol.key_in_first_message:
            return None
        caller = identify(self._keys, filter(None, offered))
        if caller.by_token and path.startswith(CLOSED_TO_TOKENS):
            raise SpeechError("forbidden", "this route needs an API key, not an access token")
        return caller


def _header_secret(request: HTTPConnection, name: str) -> str:
    value = request.headers.get(name, "")
    if name != "authorization":
        return value
    scheme, _, secret = value.partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
