"""Keeps the open streams, and finds those that the policy calls due without asking it about all of them."""

import heapq
from collections.abc import Container, Iterable
from typing import NamedTuple

from streamtts.device.engine.messages import Ended
from streamtts.device.vocoder.policy import AT_ONCE, NEVER, ChunkPolicy, Margins
from streamtts.device.vocoder.stream import Stream
from streamtts.device.vocoder.timings import Timings


class Due(NamedTuple):
    streams: list[Stream]  # the most urgent first
    next_at_s: float  # when others may be, if no frame comes


class Watchlist:
    """Most streams are far from due. They sleep until they have enough frames, or until their buffer is low."""

    def __init__(self, policy: ChunkPolicy) -> None:
        self._policy, self.timings = policy, Timings()
        self.streams: dict[int, Stream] = {}
        # How many of them the engine has put off. They add no load, so they must not lengthen anyone's first chunk.
        self.deferred = 0
        self.last_decode_at_s = AT_ONCE
        self._awake: dict[int, Stream] = {}
        self._alarms: list[tuple[float, int]] = []  # a heap of `dry_at_s` and id, some of them stale
        self._unended = 0

    @property
    def margins(self) -> Margins:
        return self._policy.margins(self.timings, len(self.streams) - self.deferred)

    def add(self, stream: Stream) -> None:
        self.streams[stream.id] = self._awake[stream.id] = stream
        self._unended += 1

    def remove(self, stream: Stream) -> None:
        self._unended -= not stream.ended
        del self.streams[stream.id]
        self._awake.pop(stream.id, None)

    def extend(self, ids: Iterable[int], frames: Iterable[bytes]) -> None:
        """Gives each of these streams a frame. One that has failed is gone, though the engine may still send to it."""
        for stream, frame in zip(map(self.streams.get, ids), frames):
            if stream:
                stream.frames.append(frame)
                if len(stream.frames) == stream.wakes_at_frames:
                    self._awake[stream.id] = stream

    def end(self, stream: Stream, ended: Ended, tail: int) -> None:
        stream.ended, stream.tail = ended, tail
        stream.frames += stream.frames[-1:] * tail
        self._unended -= 1
        self._awake[stream.id] = stream

    def sent(self, stream: Stream, samples: int, now_s: float) -> float:
        """Returns its new `dry_at_s`. Only a stream that was due is sent anything, so it has no alarm to move."""
        stream.dry_at_s, stream.has_sounded = stream.dry_after_s(samples / self._policy.sample_rate, now_s), True
        return stream.dry_at_s

    def due(self, now_s: float, in_flight: Container[Stream] = ()) -> Due:
        policy, margins, due, next_at_s = self._policy, self.margins, [], NEVER
        self._wake(now_s + margins.low_buffer_s)
        for stream in [stream for stream in self._awake.values() if stream not in in_flight]:
            if (due_at_s := policy.due_at_s(stream, margins, now_s)) <= now_s:
                due.append(stream)
            elif (frames := policy.frames_to_wait_for(stream, margins, now_s)) > len(stream.frames):
                self._sleep(stream, frames, now_s + margins.low_buffer_s)
            else:
                next_at_s = min(next_at_s, due_at_s)
        if self._alarms:
            next_at_s = min(next_at_s, self._alarms[0][0] - margins.low_buffer_s)
        # Once every stream has ended, none is left to join the batch.
        if due and self._unended and (decode_at_s := policy.decode_at_s(due, margins, self.last_decode_at_s)) > now_s:
            return Due([], min(next_at_s, decode_at_s))
        for stream in due:
            stream.first_due_at_s = min(stream.first_due_at_s, now_s)
        return Due(policy.by_urgency(due, margins, now_s), next_at_s)

    def _sleep(self, stream: Stream, until_frames: int, low_at_s: float) -> None:
        stream.wakes_at_frames = until_frames
        del self._awake[stream.id]
        if stream.dry_at_s is not None and low_at_s < stream.dry_at_s < NEVER:
            heapq.heappush(self._alarms, (stream.dry_at_s, stream.id))

    def _wake(self, low_at_s: float) -> None:
        while self._alarms and self._alarms[0][0] <= low_at_s:
            dry_at_s, stream_id = heapq.heappop(self._alarms)
            if (stream := self.streams.get(stream_id)) and stream.dry_at_s == dry_at_s:
                self._awake[stream_id] = stream
