"""Where a server is, and the key to it."""

import os
from ssl import SSLContext, create_default_context
from urllib.parse import urlsplit

from streamtts_client._errors import InvalidRequestError

DEFAULT_URL = "ws://127.0.0.1:8000"
SOCKET_PATH = "/v1/tts"


class Endpoint:
    """Takes a server's address in any of its four schemes, with or without the websocket's path."""

    def __init__(self, url: str, api_key: str | None, ssl: SSLContext | None = None) -> None:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("ws", "wss", "http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or parts.query or "@" in parts.netloc:
            raise InvalidRequestError("invalid_request", f"the URL must look like {DEFAULT_URL}, with no key in it")
        secure = parts.scheme in ("wss", "https")
        if ssl and not secure:
            raise InvalidRequestError("invalid_request", "`ssl` needs a URL that starts with wss:// or https://")
        self.ssl = (ssl or create_default_context()) if secure else None
        self.host = parts.netloc
        self.prefix = parts.path.rstrip("/").removesuffix(SOCKET_PATH)
        self.socket_url = f"{'wss' if secure else 'ws'}://{self.host}{self.prefix}{SOCKET_PATH}"

        key = (os.environ.get("STREAMTTS_API_KEY", "") if api_key is None else api_key).strip()
        if not (key.isascii() and key.isprintable()):
            raise InvalidRequestError("invalid_request", "the API key must be printable ASCII")
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
