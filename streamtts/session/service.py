"""The running model and the turns open on it: what every protocol, and `streamtts say`, speaks through."""

import asyncio
import contextlib
import logging
import os
import traceback
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from streamtts.config import Config
from streamtts.contract.options import TurnOptions
from streamtts.contract.speech import SpeechError
from streamtts.runtime.admission import Admission
from streamtts.runtime.pipeline import Pipeline
from streamtts.session.turn import Report, Turn
from streamtts.voices.library import VoiceLibrary

log = logging.getLogger(__name__)


class Service:
    def __init__(self, config: Config, pipeline: Pipeline) -> None:
        limits = config.limits
        seats = limits.turns or pipeline.capacity
        self.config = config
        self.pipeline = pipeline
        self.voices = VoiceLibrary(
            pipeline,
            Path(os.path.expanduser(config.voice_dir)),
            config.voice_aliases,
            max_voices=limits.voices,
            max_reference_s=limits.reference_s,
        )
        self.admission = Admission(seats, seats if limits.queued_turns is None else limits.queued_turns)
        self.turns: set[Turn] = set()
        self.on_report: Callable[[Report], None] = lambda report: None
        # Set once no new turn is taken: the server is draining, or `failure` says why an actor is lost.
        self.closing = asyncio.Event()
        self.failure: str | None = None
        self._emptied = asyncio.Event()

    def open(self, options: TurnOptions, protocol: str) -> Turn:
        """Opens a turn, or raises SpeechError.

        `protocol` labels the turn in logs and metrics. A bad voice or a wait in the queue that runs out comes
        later, as the turn's ending, but before any audio.
        """
        try:
            self._check_options(options)
            self._check_room()
        except SpeechError as error:
            self.on_report(Report(protocol=protocol, outcome=error.code))
            raise
        turn = Turn(self, options, protocol)
        self.turns.add(turn)
        return turn

    def retire(self, turn: Turn, report: Report) -> None:
        self.turns.remove(turn)
        self.on_report(report)
        if not self.turns:
            self._emptied.set()

    def check_running(self) -> None:
        if self.closing.is_set():
            raise SpeechError("shutting_down", "the server is shutting down")

    async def drain(self, timeout_s: float) -> None:
        """Takes no new turns, lets the open ones finish, and fails those that outlast the timeout."""
        self.closing.set()
        if self.turns:
            self._emptied.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._emptied.wait(), timeout_s)
        self.abort()

    def abort(self) -> None:
        """Takes no new turns, and fails the open ones now."""
        self.closing.set()
        code, how = ("internal", "failed") if self.failure else ("shutting_down", "shut down")
        for turn in list(self.turns):
            turn.fail(code, f"the server {how} before the turn ended")

    @staticmethod
    def log_fault(error: Exception) -> None:
        """Logs where a bug struck, but not the exception's message, which may quote a user's text."""
        log.error("a turn failed with %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))

    async def watch(self) -> None:
        self.failure = await self.pipeline.failure()
        self.abort()

    def _check_options(self, options: TurnOptions) -> None:
        info, limit = self.pipeline.info, self.config.limits.description_chars
        asked = {"reference": options.reference, "description": options.description, "logprobs": options.logprobs}
        for feature, value in asked.items():
            if value and feature not in info.features:
                what = "cloning a voice from a `reference`" if feature == "reference" else f"`{feature}`"
                raise SpeechError("unsupported", f"the model {info.name} does not support {what}")
        if len(options.description) > limit:
            raise SpeechError("too_long", f"`description` takes at most {limit} characters (limits.description_chars)")

    def _check_room(self) -> None:
        self.check_running()
        if len(self.turns) >= self.config.limits.open_turns:
            raise SpeechError("overloaded", f"the server is full: {len(self.turns)} turns are open (limits.open_turns)")
        self.admission.check()


@contextlib.asynccontextmanager
async def running(config: Config, pipeline: Pipeline) -> AsyncIterator[Service]:
    """Starts and warms up a loaded pipeline, and stops it on the way out."""
    try:
        await pipeline.start()
        service = Service(config, pipeline)
        watcher = asyncio.create_task(service.watch())
        try:
            yield service
        finally:
            watcher.cancel()
            service.abort()
    finally:
        await pipeline.stop()
