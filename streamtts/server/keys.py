"""API keys, and the short-lived tokens that stand in for them."""

import hashlib
import hmac
import re
import time
from collections.abc import Iterable
from secrets import token_hex
from typing import NamedTuple

from msgspec.structs import replace

from streamtts.config import ApiKey
from streamtts.link.client import Link
from streamtts.link.errors import SpeechError
from streamtts.link.messages import Spend
from streamtts.session.options import TurnOptions

# Its expiry in milliseconds, then a random part if it is for a single use, then its signature.
_TOKEN = re.compile(r"(?P<claim>st_(?P<expiry_ms>[0-9]{1,15})(?P<once>-[0-9a-f]{16})?)_[0-9a-f]{64}")
# A conversation that began on a token may start turns for this long after the token has expired.
TOKEN_GRACE_S = 3600


class Caller(NamedTuple):
    """Whoever sent a request. `Access` leaves it in the request's `auth`."""

    key: ApiKey
    # When its token expires, on time.time(). None if it sent the key itself.
    expires_at_s: float | None = None
    # Of a token that is for a single use.
    claim_id: str = ""

    @property
    def by_token(self) -> bool:
        return self.expires_at_s is not None

    def check_manages(self) -> None:
        if self.by_token:
            raise SpeechError("forbidden", "an access token cannot add or delete voices")
        if not self.key.manage:
            raise SpeechError("forbidden", "this key cannot add or delete voices, as it has no `manage` (api_keys)")

    async def spend(self, link: Link) -> None:
        if self.claim_id:
            await link.parent.ask(Spend(self.claim_id))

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
        expiry_ms = int(token["expiry_ms"]) if token else 0
        is_live, digest = expiry_ms > time.time() * 1000, _digest(secret)
        for key in keys:
            if hmac.compare_digest(digest, _digest(key.key)):
                return Caller(key)
            if token and is_live and hmac.compare_digest(secret, _signed(key, token["claim"])):
                return Caller(key, expiry_ms / 1000, token["claim"] if token["once"] else "")
    raise SpeechError("unauthorized", "the API key is missing or wrong, or the access token has expired")


def issue_token(key: ApiKey, lifetime_s: float, *, once: bool = False) -> str:
    return _signed(key, f"st_{int((time.time() + lifetime_s) * 1000)}" + (f"-{token_hex(8)}" if once else ""))


def _signed(key: ApiKey, claim: str) -> str:
    """Signed with the key itself, so every process that has the key can check it, and none has to remember it."""
    return f"{claim}_{hmac.digest(_digest(key.key), claim.encode(), 'sha256').hex()}"


def _digest(secret: str) -> bytes:
    """Digests have one length, so comparing them does not give away a key's."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()
