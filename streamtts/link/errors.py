"""The errors that both wings raise."""

import logging
import traceback

log = logging.getLogger(__name__)


class StartupError(Exception):
    """The server cannot start, for a reason that its operator can mend."""


class SpeechError(Exception):
    """A turn cannot be spoken. `code` is a protocol error code. The message may quote a word, so it is not logged."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


def as_speech_error(error: Exception) -> SpeechError:
    """Any other exception is a bug. Where it struck is logged, but not its message, which may quote a user's text."""
    if isinstance(error, SpeechError):
        return error
    log.error("a request failed with %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return SpeechError("internal", "the server failed while answering this request")
