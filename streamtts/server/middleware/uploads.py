"""Holds every HTTP request's body to a size, all bodies to a budget, and each sender to a pace."""

import asyncio

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamtts.config import Config
from streamtts.link.errors import SpeechError
from streamtts.server.responses import refuse
from streamtts.session.budget import Holding
from streamtts.session.resources import BYTES_PER_REST, UNPACED_BYTES


class UploadLimits:
    """ASGI middleware. Past a limit, the route's own read of the body raises SpeechError."""

    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app = app
        self._max_bytes = config.limits.upload_bytes
        self._stall_s = config.timeouts.stall_s

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        declared = Headers(scope=scope).get("content-length", "")
        if declared.isdecimal() and float(declared) > self._max_bytes:
            await refuse(self._too_large(), scope, receive, send)
            return
        key_name = scope["auth"].key.name if scope["auth"] else ""
        body, more_body = Holding(scope["app"].state.service.input, key_name), True

        async def limited_receive() -> Message:
            nonlocal more_body
            if not more_body:
                return await receive()
            try:
                async with asyncio.timeout(self._stall_s):
                    message = await receive()
            except TimeoutError:
                raise SpeechError("stalled", f"the body stopped for {self._stall_s:g} s (timeouts.stall_s)") from None
            size = body.size_bytes + len(message.get("body", b""))
            more_body = message.get("more_body", False)
            if size > self._max_bytes:
                raise self._too_large()
            body.resize(size if scope["auth"] else 0)  # a route that needs no key keeps no body
            for _ in range(len(message.get("body", b"")) // BYTES_PER_REST if size > UNPACED_BYTES else 0):
                await scope["app"].state.service.rest()
            return message

        try:
            await self._app(scope, limited_receive, send)
        finally:
            body.resize(0)

    def _too_large(self) -> SpeechError:
        return SpeechError("too_large", f"a request's body takes at most {self._max_bytes} bytes (limits.upload_bytes)")
