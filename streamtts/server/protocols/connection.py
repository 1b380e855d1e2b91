"""A websocket that carries turns, whatever its protocol: one reader, one writer, and the limits on a socket."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Hashable

import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect

from streamtts.link.errors import SpeechError
from streamtts.link.messages import Report
from streamtts.server.keys import Caller
from streamtts.server.protocol import SCOPE_KEY
from streamtts.server.responses import refuse
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts.session.service import Service
from streamtts.session.turn import Turn
from streamtts_client.messages import Done, Error

Frame = str | bytes
# Turns a turn's event into a frame, or into None to skip it.
Render = Callable[[Event], Frame | None]

# The reader stops for a client that has left this many replies unread, and yields after this many messages.
MAX_UNSENT_REPLIES = 1024
MESSAGES_PER_YIELD = 64
CLOSE_TIMEOUT_S = 1.0


def to_json(message: object) -> str:
    return msgspec.json.encode(message).decode()


class Connection:
    """A protocol calls `run` with its message handler, which in turn calls `open`, `send` and the turns' methods."""

    def __init__(self, websocket: WebSocket) -> None:
        self.service: Service = websocket.app.state.service
        # By the client's own ids. A turn stays here until its ending is sent.
        self.turns: dict[Hashable, Turn] = {}
        # The code and reason given to `close`.
        self.closing: tuple[int, str] | None = None
        self._websocket = websocket
        self._protocol: str = websocket.scope[SCOPE_KEY].name
        self._limits = self.service.config.limits
        self._replies: deque[Frame] = deque()
        self._due: deque[tuple[Hashable, Turn, Render]] = deque()
        self._work = asyncio.Event()
        self._replies_sent = asyncio.Event()
        self._active_at_s = self.service.now_s()

    @property
    def caller(self) -> Caller | None:
        """None while the socket has yet to send its key."""
        return self._websocket.auth

    def send(self, frame: Frame) -> None:
        """Queues a frame ahead of the turns' next events."""
        self._replies.append(frame)
        self._work.set()

    def open(self, key: Hashable, options: TurnOptions, render: Render) -> Turn:
        """Opens a turn under a key that is not in `turns`, or raises SpeechError."""
        if len(self.turns) >= self._limits.turns_per_socket:
            self.report_refusal("too_many_turns")
            message = f"a socket carries at most {len(self.turns)} turns at once (limits.turns_per_socket)"
            raise SpeechError("too_many_turns", message)
        options = msgspec.structs.replace(options, key_name=self._websocket.auth.key.name)
        turn = self.turns[key] = self.service.open(options, self._protocol)

        def schedule() -> None:
            self._due.append((key, turn, render))
            self._work.set()

        turn.on_event = schedule
        return turn

    def report_refusal(self, code: str) -> None:
        """Logs and counts a turn that was refused before it reached the service."""
        self.service.link.send(Report(protocol=self._protocol, outcome=code, key_name=self._websocket.auth.key.name))

    def close(self, code: int = 1000, reason: str = "") -> None:
        """Closes the socket once its turns have ended and everything is sent."""
        self.closing = code, reason
        self._work.set()

    def wake(self) -> None:
        """Has the writer look again at whether the server is closing."""
        self._work.set()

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
        """Takes one event at a time from each turn in rotation. The rest stay where a cancel can drop them."""
        send = self._websocket.send
        while True:
            if self._replies:
                frame: Frame | None = self._replies.popleft()
                if not self._replies:
                    self._replies_sent.set()
            elif self._due:
                frame = self._next_frame()
            elif self.service.closing.is_set() and not self.turns:
                return (1011, "the server failed") if self.service.failure else (1001, "the server is shutting down")
            elif self.closing and not self.turns:
                return self.closing
            else:
                self._work.clear()
                await self._work.wait()
                continue
            if frame is not None:
                try:
                    await send({"type": "websocket.send", "text" if isinstance(frame, str) else "bytes": frame})
                except (WebSocketDisconnect, RuntimeError):  # the latter if uvicorn itself has closed the socket
                    return None

    def _next_frame(self) -> Frame | None:
        key, turn, render = entry = self._due.popleft()
        if not turn.has_events:
            return None
        event = turn.take()
        if turn.has_events:
            self._due.append(entry)
        elif isinstance(event, Done | Error):
            del self.turns[key]
            self._active_at_s = self.service.now_s()
        return render(event)
