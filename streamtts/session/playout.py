"""A turn's output on its way to the listener, and how much the listener has left to hear."""

from collections import deque

from streamtts_client.messages import Codes, Done, Error, Flushed, Started, Words

# Audio is bytes. The SDK's structs serve every protocol as the turn's vocabulary.
Event = Started | bytes | Words | Codes | Flushed | Done | Error


class Playout:
    """Models a listener who plays each chunk as soon as it is sent and the one before has finished."""

    def __init__(self, bytes_per_s: int) -> None:
        self.events: deque[Event] = deque()
        self.sent_s = 0.0
        self.underruns = 0
        self.first_audio_at_s: float | None = None
        self.dry_at_s = 0.0
        self._bytes_per_s = bytes_per_s
        self.unsent_bytes = 0
        self._excused_chunks = 1

    @property
    def unsent_s(self) -> float:
        return self.unsent_bytes / self._bytes_per_s

    def buffered_s(self, now_s: float) -> float:
        """Audio made but not yet heard."""
        return max(self.dry_at_s - now_s, 0.0) + self.unsent_s

    def late_s(self, now_s: float) -> float:
        """For how long the listener has had nothing to play."""
        return 0.0 if self.unsent_bytes else max(now_s - self.dry_at_s, 0.0)

    def put(self, event: Event) -> None:
        self.events.append(event)
        if isinstance(event, bytes):
            self.unsent_bytes += len(event)

    def take(self, now_s: float) -> Event:
        event = self.events.popleft()
        if isinstance(event, bytes):
            if self.first_audio_at_s is None:
                self.first_audio_at_s = now_s
            if now_s > self.dry_at_s and not self._excused_chunks:
                self.underruns += 1
            self._excused_chunks = max(self._excused_chunks - 1, 0)
            duration_s = len(event) / self._bytes_per_s
            self.dry_at_s = max(self.dry_at_s, now_s) + duration_s
            self.sent_s += duration_s
            self.unsent_bytes -= len(event)
        return event

    def excuse_gap(self, *, pauses: bool) -> None:
        """The text came late, so a silence before its speech is no underrun, nor one before the pause that leads it."""
        self._excused_chunks = 1 + pauses

    def clear(self) -> None:
        self.events.clear()
        self.unsent_bytes = 0
