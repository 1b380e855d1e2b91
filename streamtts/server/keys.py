"""API keys, and the short-lived tokens that stand in for them."""

import hashlib
import hmac
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from streamtts.config import ApiKey
from streamtts.link.errors import SpeechError
from streamtts.session.options import TurnOptions

_TOKEN = re.compile(r"st_([0-9]{1,15})_[0-9a-f]{64}")
# A conversation that began on a token may start turns for this long after the token has expired.
TOKEN_GRACE_S = 3600


class Caller(NamedTuple):
    """Whoever sent a request. `Access` leaves it in the request's `auth`."""

    key: ApiKey
    # When its token expires, on time.time(). None if it sent the key itself.
    expires_at_s: float | None = None

    @property
    def by_token(self) -> bool:
        return self.expires_at_s is not None

    def check_manages(self) -> None:
        if self.by_token:
            raise SpeechError("forbidden", "an access token cannot add or delete voices")
        if not self.key.manage:
            raise SpeechError("forbidden", "this key cannot add or delete voices, as it has no `manage` (api_keys)")

    def check_unexpired(self) -> None:
        if self.expires_at_s is not None and time.time() > self.expires_at_s + TOKEN_GRACE_S:
            raise SpeechError("unauthorized", "this socket's access token expired over an hour ago: connect again")

    def claim(self, options: TurnOptions, request_id: str) -> TurnOptions:
        """The options of a turn that is to count against this key."""
        priority = "background" if self.key.priority == "background" else options.priority
        return replace(options, key_name=self.key.name, priority=priority, request_id=request_id)

    def among(self, keys: list[ApiKey]) -> "Caller | None":
        """The same caller after a reload, or None if its key has been removed."""
        return next((self._replace(key=key) for key in keys if key.key == self.key.key), None) if keys else self


# On a server with no keys.
ANYONE = Caller(ApiKey(name="", key="", manage=True))


def identify(keys: list[ApiKey], secrets: Iterable[str]) -> Caller:
    """The owner of the first secret that is a key or a live token. Raises SpeechError if none is."""
    for secret in secrets:
        token = _TOKEN.fullmatch(secret)
        expiry_ms = int(token[1]) if token else 0
        is_live, digest = expiry_ms > time.time() * 1000, _digest(secret)
        for key in keys:
            if hmac.compare_digest(digest, _digest(key.key)):
                return Caller(key)
            if is_live and hmac.compare_digest(secret, _token(key, expiry_ms)):
                return Caller(key, expiry_ms / 1000)
    raise SpeechError("unauthorized", "the API key is missing or wrong, or the access token has expired")


def issue_token(key: ApiKey, lifetime_s: float) -> str:
    return _token(key, int((time.time() + lifetime_s) * 1000))


def _token(key: ApiKey, expiry_ms: int) -> str:
    """Signed with the key itself, so every process that has the key can check it, and none has to remember it."""
    claim = f"st_{expiry_ms}"
    return f"{claim}_{hmac.digest(_digest(key.key), claim.encode(), 'sha256').hex()}"


def _digest(secret: str) -> bytes:
    """Digests have one length, so comparing them does not give away a key's."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()
