"""Who may use the server: API keys, and the Host and Origin checks that keep other websites out."""

import hashlib
import hmac
import ipaddress
import os
from fnmatch import fnmatchcase

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from streamtts.config import ApiKey, Config
from streamtts.contract.speech import SpeechError
from streamtts.server.responses import refuse

PROBES = ("/health", "/ready")


def api_keys(config: Config) -> list[ApiKey]:
    entries = [*config.api_keys, os.environ.get("STREAMTTS_API_KEY", "").strip()]
    return [ApiKey(name="", key=entry, manage=True) if isinstance(entry, str) else entry for entry in entries if entry]


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


class Access:
    """ASGI middleware. It looks at a request's head only, and adds nothing to the cost of a chunk."""

    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app = app
        self._digests = [_digest(key.key) for key in api_keys(config)]
        self._origins = config.allowed_origins
        self._hosts = [host.lower() for host in ("localhost", "*.localhost", config.host, *config.allowed_hosts)]
        # A server bound wider is reached by names that we cannot guess, such as a container's.
        self._any_host = not config.allowed_hosts and not is_loopback(config.host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            try:
                self._check(HTTPConnection(scope))
            except SpeechError as error:
                await refuse(error, scope, receive, send)
                return
        await self._app(scope, receive, send)

    def _check(self, request: HTTPConnection) -> None:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "").rstrip("/"))
        if path in PROBES:
            return
        host = request.headers.get("host", "").lower()
        known_host = self._is_known(host)
        if not known_host and not self._any_host:
            raise SpeechError("forbidden", "the Host header names a host that is not in allowed_hosts")
        if path in ("", "/") or path.startswith("/web/"):
            return
        origin = request.headers.get("origin")
        if origin is not None and origin not in self._origins and "*" not in self._origins:
            if origin.partition("://")[2].lower() != host:
                raise SpeechError("forbidden", "the Origin header names a site that is not in allowed_origins")
            # A site that rebinds its name to our address is its own origin, but it has no key.
            if not known_host and not self._digests:
                raise SpeechError("forbidden", "a browser needs this host to be in allowed_hosts, or a key to be set")
        if self._digests and not self._has_key(request):
            raise SpeechError("unauthorized", "the API key is missing or wrong")

    def _is_known(self, host: str) -> bool:
        """An address in figures cannot be rebound, so it needs no listing."""
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        return _address(name) is not None or any(fnmatchcase(name, pattern) for pattern in self._hosts)

    def _has_key(self, request: HTTPConnection) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        offered = (
            token.strip() if scheme.lower() == "bearer" else None,
            request.headers.get("x-api-key"),
            request.query_params.get("api_key"),
            request.query_params.get("access_token"),
        )
        return any(hmac.compare_digest(_digest(key), known) for key in offered if key for known in self._digests)


def _digest(key: str) -> bytes:
    """Digests have one length, so comparing them does not give away a key's."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
