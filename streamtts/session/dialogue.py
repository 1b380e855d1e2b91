"""Turns in a row, each in its own voice, read as one."""

from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import numpy as np

from streamtts.link.speech import Reason
from streamtts.session.audio.encodings import encode
from streamtts.session.playout import Event
from streamtts.session.turn import Turn
from streamtts_client.messages import Done, Word, Words

GAP_S = 0.3


class Span(NamedTuple):
    line: int
    start_s: float
    end_s: float


class Dialogue:
    """`open_line` gives the turn of a line, with all its text. Each is opened when the one before has been read."""

    def __init__(self, lines: int, open_line: Callable[[int], Turn]) -> None:
        self._lines, self._open_line = lines, open_line
        self._turn = open_line(0)
        self.started = self._turn.started
        self.reason: Reason = "stop"
        # Of the lines that have been read.
        self.spans: list[Span] = []

    def fail(self, code: str, message: str) -> None:
        self._turn.fail(code, message)

    def close(self) -> None:
        self._turn.close()
        self._lines = 0

    async def __aiter__(self) -> AsyncIterator[Event]:
        gap = encode(np.zeros(round(GAP_S * self.started.sample_rate), np.float32), self.started.encoding)
        start_s = engine_s = 0.0
        while True:
            async for event in self._turn:
                if isinstance(event, Words):
                    yield Words(event.id, [Word(x.text, x.start + start_s, x.end + start_s) for x in event.words])
                elif isinstance(event, bytes):
                    yield event
                elif isinstance(event, Done):
                    self.spans.append(Span(len(self.spans), start_s, end_s := start_s + event.audio_seconds))
                    self.reason = self._turn.reason if self.reason == "stop" else self.reason
                    start_s, engine_s = end_s + GAP_S, engine_s + event.engine_seconds
            if len(self.spans) >= self._lines:
                break
            self._turn = self._open_line(len(self.spans))
            yield gap
        yield Done(self.started.id, self.reason, end_s, engine_s)


# What an HTTP reply reads.
Spoken = Turn | Dialogue
