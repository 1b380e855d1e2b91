"""Many turns on one ordered stream of frames. It does no I/O: a websocket drives it, and so does `streamtts.open`."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable

from streamtts.link.errors import SpeechError
from streamtts.link.messages import Report
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts.session.service import Service
from streamtts.session.turn import Turn
from streamtts_client.messages import Done, Error

Frame = str | bytes
# Turns a turn's event into a frame, or into None to skip it.
Render = Callable[[Event], Frame | None]


class Multiplexer:
    """A protocol calls `open`, `send` and the turns' methods. Its driver passes on what `next_frame` gives."""

    def __init__(self, service: Service, protocol: str) -> None:
        self.service = service
        # By the client's own ids. A turn stays here until its ending is sent.
        self.turns: dict[Hashable, Turn] = {}
        # The code and reason given to `close`.
        self.closing: tuple[int, str] | None = None
        self._protocol = protocol
        self._limits = service.config.limits
        self._replies: deque[Frame] = deque()
        self._unsent_chars = 0
        self._due: deque[tuple[Hashable, Turn, Render]] = deque()
        self._work = asyncio.Event()
        self._replies_sent = asyncio.Event()
        self._active_at_s = service.now_s()

    def send(self, frame: Frame) -> None:
        """Queues a frame ahead of the turns' next events."""
        self._replies.append(frame)
        self._unsent_chars += len(frame)
        self._work.set()

    def open(self, key: Hashable, options: TurnOptions, render: Render) -> Turn:
        """Opens a turn under a key that is not in `turns`, or raises SpeechError."""
        try:
            self._check_may_open()
        except SpeechError as error:
            self.report_refusal(error.code)
            raise
        turn = self.turns[key] = self.service.open(self._claim(options), self._protocol)

        def schedule() -> None:
            self._due.append((key, turn, render))
            self._work.set()

        turn.on_event = schedule
        return turn

    def report_refusal(self, code: str) -> None:
        """Logs and counts a turn that was refused before it reached the service."""
        whose = self._claim(TurnOptions())
        report = Report(protocol=self._protocol, outcome=code, key_name=whose.key_name, request_id=whose.request_id)
        self.service.reporter.report(report)

    def close(self, code: int = 1000, reason: str = "") -> None:
        """Ends the stream once its turns have ended and everything is sent."""
        self.closing = code, reason
        self._work.set()

    def wake(self) -> None:
        """Has `next_frame` look again at whether the server is closing."""
        self._work.set()

    async def next_frame(self) -> Frame | None:
        """Takes one event at a time from each turn in rotation. The rest stay where a cancel can drop them.

        None once the stream or the server is closing, and every turn has had its ending.
        """
        while True:
            if self._replies:
                if len(self._replies) == 1:
                    self._replies_sent.set()
                self._unsent_chars -= len(self._replies[0])
                return self._replies.popleft()
            if self._due:
                if (frame := self._render_due()) is not None:
                    return frame
            elif (self.closing or self.service.closing.is_set()) and not self.turns:
                return None
            else:
                self._work.clear()
                await self._work.wait()

    def _claim(self, options: TurnOptions) -> TurnOptions:
        """Adds whose turn it is."""
        return options

    def _check_may_open(self) -> None:
        if len(self.turns) >= self._limits.turns_per_socket:
            message = f"a socket carries at most {len(self.turns)} turns at once (limits.turns_per_socket)"
            raise SpeechError("too_many_turns", message)

    def _render_due(self) -> Frame | None:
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
