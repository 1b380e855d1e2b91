"""Passes each turn's report to the parent, which logs and counts it."""

import asyncio
from collections import Counter

from streamtts.link.calls import Send
from streamtts.link.messages import Report

# A turn with no audio costs its client nothing. Past so many in a period, they are reported as one sum.
SINGLY, PERIOD_S = 20, 1.0


class Reporter:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._silent_turns = 0
        self._unsent: Counter[tuple[str, str, str]] = Counter()

    def report(self, report: Report) -> None:
        if not report.audio_s:
            if not self._silent_turns:
                asyncio.get_running_loop().call_later(PERIOD_S, self.flush)
            self._silent_turns += 1
            if self._silent_turns > SINGLY:
                self._unsent[report.protocol, report.outcome, report.key_name] += 1
                return
        self._send(report)

    def flush(self) -> None:
        for (protocol, outcome, key_name), count in self._unsent.items():
            self._send(Report(protocol=protocol, outcome=outcome, key_name=key_name, count=count))
        self._unsent.clear()
        self._silent_turns = 0
