"""One exception for each thing that a caller might do about it."""

import msgspec


class TTSError(Exception):
    """Any failure of the server or the connection. `code` is the protocol's error code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message

    @staticmethod
    def from_code(code: str, message: str) -> "TTSError":
        """The subclass that fits. Of a code that is newer than this SDK, nothing is known but that it is a failure."""
        return _BY_CODE.get(code, TTSError)(code, message)

    @staticmethod
    def from_response(status: int, body: bytes) -> "TTSError":
        """Of an HTTP reply. A proxy's has no JSON body, so the status must do."""
        code = _BY_STATUS.get(status, "internal" if status >= 500 else "invalid_request")
        try:
            error = msgspec.json.decode(body)["error"]
            return TTSError.from_code(str(error.get("code") or code), str(error["message"]))
        except (msgspec.DecodeError, KeyError, TypeError, AttributeError):
            return TTSError.from_code(code, f"the server answered HTTP {status} ({code})")


class ConnectionLostError(TTSError):
    """The server could not be reached, or went away before the turn ended. Connect again."""


class AuthenticationError(TTSError):
    """The API key is missing or wrong, or the server does not answer to this address."""


class OverloadedError(TTSError):
    """The server is full or shutting down. Try again later, or elsewhere."""


class InvalidRequestError(TTSError):
    """The request was refused, and would be again."""


class SynthesisError(TTSError):
    """The server took the turn and could not finish it."""


_CODES = {
    AuthenticationError: "unauthorized forbidden",
    OverloadedError: "overloaded too_many_turns shutting_down",
    SynthesisError: "internal no_audio idle stalled",
    InvalidRequestError: "invalid_request duplicate_id unsupported unsupported_text unknown_voice bad_reference "
    "too_long too_large too_many_voices not_found method_not_allowed",
}
_BY_CODE = {code: kind for kind, codes in _CODES.items() for code in codes.split()}
_BY_STATUS = {401: "unauthorized", 403: "forbidden", 429: "overloaded", 503: "overloaded"}
