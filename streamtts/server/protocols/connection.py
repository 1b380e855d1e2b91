"""A websocket that carries turns, whatever its protocol: one reader, one writer, and the limits on a socket."""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect

from streamtts.link.errors import SpeechError
from streamtts.server.keys import Caller
from streamtts.server.protocol import SCOPE_KEY
from streamtts.server.protocols.multiplexer import Frame, Multiplexer
from streamtts.server.responses import refuse

# The reader stops for a client that has left this many replies unread, and yields after this many messages.
MAX_UNSENT_REPLIES = 1024
MESSAGES_PER_YIELD = 64
CLOSE_TIMEOUT_S = 1.0


def to_json(message: object) -> str:
    return msgspec.json.encode(message).decode()


class Connection(Multiplexer):
    """A protocol calls `run` with its message handler, which in turn calls `open`, `send` and the turns' methods."""

    def __init__(self, websocket: WebSocket) -> None:
        super().__init__(websocket.app.state.service, websocket.scope[SCOPE_KEY].name)
        self._websocket = websocket

    @property
    def caller(self) -> Caller | None:
        """None while the socket has yet to send its key."""
        return self._websocket.auth

    @property
    def key_name(self) -> str:
        return self._websocket.auth.key.name

    async def run(self, handle: Callable[[Frame], None]) -> None:
        """Accepts the socket and serves it until either side closes it. `handle` must not block."""
        websocket = self._websocket
        connections: set[Connection] = websocket.app.state.connections
        try:
            self.service.check_running()
            place = await self.service.link.open_socket()
        except SpeechError as error:
            await refuse(error, websocket.scope, websocket.receive, websocket.send)
            return
        connections.add(self)
        try:
            with place, contextlib.suppress(WebSocketDisconnect, TimeoutError):
                await websocket.accept()
                if closing := await self._serve(handle):
                    # A client that does not read would never let the close frame out.
                    await asyncio.wait_for(websocket.close(*closing), CLOSE_TIMEOUT_S)
        finally:
            connections.remove(self)

    async def _serve(self, handle: Callable[[Frame], None]) -> tuple[int, str] | None:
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

    async def _read(self, handle: Callable[[Frame], None]) -> tuple[int, str] | None:
        limit = self._limits.message_bytes
        while True:
            # A burst is received without ever waiting, so other sockets get their turn only if we yield.
            for _ in range(MESSAGES_PER_YIELD):
                message = await self._websocket.receive()
                if message["type"] == "websocket.disconnect":
                    return None
                text = message.get("text")
                if len(message["bytes"] if text is None else text.encode()) > limit:
                    return 1009, f"a message takes at most {limit} bytes (limits.message_bytes)"
                self._active_at_s = self.service.now_s()
                handle(message["bytes"] if text is None else text)
            await asyncio.sleep(0)
            if len(self._replies) > MAX_UNSENT_REPLIES:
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
