"""A websocket that carries turns, whatever its protocol: one reader, one writer, and the limits on a socket."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable

import msgspec
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from streamtts.config import ApiKey
from streamtts.config.keys import api_keys
from streamtts.link.errors import SpeechError
from streamtts.server.middleware.request_ids import REQUEST_ID
from streamtts.server.protocol import SCOPE_KEY
from streamtts.server.protocols.multiplexer import Frame, Multiplexer
from streamtts.server.responses import refuse
from streamtts.session.options import TurnOptions
from streamtts.session.resources import REST_S

# The reader stops for a client that has left this much of its replies unread.
MAX_UNSENT_CHARS = 256 << 10
# A socket's messages may take this share of the event loop, and so much at once. Each costs PARSE_S on its way here.
LOOP_SHARE, CREDIT_S, PARSE_S = 0.1, 0.002, 20e-6
# A message that seems to cost more has met a pause of the process, or is large and has been paced already.
MOST_COST_S = 0.0005
CLOSE_TIMEOUT_S = 1.0
POLICY_VIOLATION, TRY_AGAIN_LATER = 1008, 1013
REVOKED = "this socket's API key has been removed"
Handler = Callable[[Frame], None]


def to_json(message: object) -> str:
    return msgspec.json.encode(message).decode()


class Connection(Multiplexer):
    """A protocol calls `run` with its message handler, which in turn calls `open`, `send` and the turns' methods."""

    def __init__(self, websocket: WebSocket) -> None:
        super().__init__(websocket.app.state.service, websocket.scope[SCOPE_KEY].name)
        self._websocket = websocket
        # A message that was taken from the socket before `run`.
        self.unread: list[Message] = []
        self._turn_numbers = itertools.count(1)
        self._is_revoked = False

    async def run(
        self, handle: Handler, greet: Callable[[], Awaitable[None]] | None = None, subprotocol: str | None = None
    ) -> None:
        """Serves the socket until either side closes it, accepting it if need be. `handle` must not block."""
        websocket = self._websocket
        connections: set[Connection] = websocket.app.state.connections
        try:
            self.service.check_running()
            if greet:
                await greet()
            place = await self.service.link.open_socket(websocket.auth.key.name)
        except SpeechError as error:
            if websocket.application_state is WebSocketState.CONNECTING:
                return await refuse(error, websocket.scope, websocket.receive, websocket.send)
            return await websocket.close(TRY_AGAIN_LATER, error.code)
        connections.add(self)
        try:
            self.recheck_key(api_keys(self.service.config))  # a reload may have come meanwhile
            with place, contextlib.suppress(WebSocketDisconnect, TimeoutError):
                if websocket.application_state is WebSocketState.CONNECTING:
                    await websocket.accept(subprotocol)
                if closing := await self._serve(handle):
                    # A client that does not read would never let the close frame out.
                    await asyncio.wait_for(websocket.close(*closing), CLOSE_TIMEOUT_S)
        finally:
            connections.remove(self)

    def recheck_key(self, keys: list[ApiKey]) -> None:
        """If the socket's key is no longer among them, its turns fail and it closes."""
        if caller := self._websocket.auth.among(keys):
            self._websocket.scope["auth"] = caller
            return
        self._is_revoked = True
        for turn in self.turns.values():
            turn.fail("unauthorized", REVOKED)
        self.close(POLICY_VIOLATION, "unauthorized")

    def _claim(self, options: TurnOptions) -> TurnOptions:
        request_id, number = self._websocket.scope[REQUEST_ID], next(self._turn_numbers)
        return self._websocket.auth.claim(options, request_id if number == 1 else f"{request_id}-{number}")

    def _check_may_open(self) -> None:
        super()._check_may_open()
        self._websocket.auth.check_unexpired()
        if self._is_revoked:
            raise SpeechError("unauthorized", REVOKED)

    async def _serve(self, handle: Handler) -> tuple[int, str] | None:
        """Returns the close code and reason, or None if the client has gone."""
        tasks = [asyncio.create_task(self._read(handle)), asyncio.create_task(self._write())]
        idle_s = self.service.config.timeouts.socket_idle_s
        try:
            while (left_s := self._active_at_s + idle_s - self.service.now_s()) > 0:
                done, _ = await asyncio.wait(tasks, timeout=left_s, return_when=asyncio.FIRST_COMPLETED)
                if done:
                    closings = [task.result() for task in done]
                    return None if None in closings else closings[0]
                if not self.service.turns.isdisjoint(self.turns.values()):
                    self._active_at_s = self.service.now_s()  # a live turn has timeouts of its own
            return 1000, f"idle for {idle_s:g} s (timeouts.socket_idle_s)"
        finally:
            for task in tasks:
                task.cancel()
            for turn in self.turns.values():
                turn.close()

    async def _read(self, handle: Handler) -> tuple[int, str] | None:
        limit, debt_s, paid_at_s = self._limits.message_bytes, 0.0, time.perf_counter()
        while True:
            message = self.unread.pop() if self.unread else await self._websocket.receive()
            if message["type"] == "websocket.disconnect":
                return None
            began_s, text = time.perf_counter(), message.get("text")
            if len(message["bytes"] if text is None else text if text.isascii() else text.encode()) > limit:
                return 1009, f"a message takes at most {limit} bytes (limits.message_bytes)"
            self._active_at_s = self.service.now_s()
            handle(message["bytes"] if text is None else text)
            del message, text  # or an idle socket would keep its last
            # A burst is received without ever waiting, so it would hold up every other socket.
            cost_s = min(time.perf_counter() - began_s + PARSE_S, MOST_COST_S)
            debt_s = max(0, debt_s - (began_s - paid_at_s) * LOOP_SHARE) + cost_s
            while debt_s > CREDIT_S:
                await self.service.rest()
                debt_s -= REST_S * LOOP_SHARE
            paid_at_s = time.perf_counter()
            if self._unsent_chars > MAX_UNSENT_CHARS:
                self._replies_sent.clear()
                await self._replies_sent.wait()

    async def _write(self) -> tuple[int, str] | None:
        send = self._websocket.send
        while (frame := await self.next_frame()) is not None:
            try:
                await send({"type": "websocket.send", "text" if isinstance(frame, str) else "bytes": frame})
            except (WebSocketDisconnect, RuntimeError):  # the latter if uvicorn itself has closed the socket
                return None
        if self.service.closing.is_set():
            return (1011, "the server failed") if self.service.failure else (1001, "the server is shutting down")
        return self.closing
