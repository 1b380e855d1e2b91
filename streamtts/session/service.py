"""A front's open turns: what every protocol, and the Python library, speaks through."""

import asyncio
import contextlib
import time
from collections.abc import Callable

import msgspec

from streamtts.config import Config
from streamtts.link.client import Link
from streamtts.link.errors import SpeechError
from streamtts.link.messages import Closing, Held, Reconfigure, Report
from streamtts.session.options import TurnOptions
from streamtts.session.resources import Resources
from streamtts.session.turn import Turn


class Service(Resources):
    def __init__(self, config: Config, link: Link, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(config, link, clock)
        self.turns: set[Turn] = set()
        # Set once no new turn is taken: the server is draining, or `failure` says why it must stop.
        self.closing = asyncio.Event()
        self.failure: str | None = None
        # Set once the parent waits for nothing more.
        self.stopping = asyncio.Event()
        # Each is called once `config` has been replaced.
        self.on_reload: list[Callable[[], None]] = []
        link.on_notice = self._notice

    def open(self, options: TurnOptions, protocol: str) -> Turn:
        """Opens a turn, or raises SpeechError. `protocol` labels the turn in logs and metrics.

        A full server or a bad voice comes later, as the turn's ending, but before any audio.
        """
        try:
            self._check_options(options)
            self.check_running()
            turn = Turn(self, options, protocol, self.turns.remove)
        except SpeechError as error:
            report = Report(protocol=protocol, outcome=error.code, key_name=options.key_name)
            self.reporter.report(msgspec.structs.replace(report, request_id=options.request_id))
            raise
        self.turns.add(turn)
        return turn

    def check_running(self) -> None:
        if self.closing.is_set():
            raise SpeechError("shutting_down", "the server is shutting down")

    async def drain(self, timeout_s: float) -> None:
        """Takes no new turns, lets the open ones finish, and fails those that outlast the timeout."""
        self.closing.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                # A whole file is sent after its turn has ended.
                while (self.turns or self.unsent.used_bytes) and not self.stopping.is_set():
                    await asyncio.sleep(0.02)
        self.abort()

    def abort(self) -> None:
        """Takes no new turns, and fails the open ones now."""
        self.closing.set()
        code, how = ("internal", "failed") if self.failure else ("shutting_down", "shut down")
        for turn in list(self.turns):
            turn.fail(code, f"the server {how} before the turn ended")
        self.reporter.flush()

    def _notice(self, notice: Closing | Held | Reconfigure) -> None:
        match notice:
            case Held():
                (self.input if notice.budget == self.input.name else self.unsent).hear(notice)
            case Reconfigure():
                self.configure(msgspec.json.decode(notice.config, type=Config))
                for listener in self.on_reload:
                    listener()
            case Closing():
                self.failure = notice.failure
                self.closing.set()
                if not notice.drain:
                    self.stopping.set()
                    self.abort()

    def _check_options(self, options: TurnOptions) -> None:
        info, limit = self.info, self.config.limits.description_chars
        asked = {"reference": options.reference, "description": options.description, "logprobs": options.logprobs}
        for feature, value in asked.items():
            if value and feature not in info.features:
                what = "cloning a voice from a `reference`" if feature == "reference" else f"`{feature}`"
                raise SpeechError("unsupported", f"the model {info.name} does not support {what}")
        if len(options.description) > limit:
            raise SpeechError("too_long", f"`description` takes at most {limit} characters (limits.description_chars)")
