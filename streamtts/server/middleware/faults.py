"""Gives every HTTP request that fails before its reply an error in the usual shape, not uvicorn's plain text."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamtts.link.errors import SpeechError, as_speech_error
from streamtts.server.responses import refuse


class Faults:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        replying = False

        async def watched_send(message: Message) -> None:
            nonlocal replying
            replying = True
            await send(message)

        try:
            await self._app(scope, receive, watched_send)
        except (Exception, asyncio.CancelledError) as error:
            if replying:
                raise
            await refuse(_refusal(error), scope, receive, send)


def _refusal(error: Exception | asyncio.CancelledError) -> SpeechError:
    if isinstance(error, asyncio.CancelledError):  # how uvicorn ends the requests that outlast a shutdown
        return SpeechError("shutting_down", "the server shut down before the request ended")
    if isinstance(error, OSError):  # a large upload waits in a temporary file
        return SpeechError("internal", f"the server cannot hold the request: {error.strerror}")
    return as_speech_error(error)
