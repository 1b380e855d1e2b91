"""Decides which streams to decode, and when. No torch, and no clock of its own.

Small chunks are dear, so a stream is decoded only when it must be: for its first audio, when its listener is about
to run dry, when a full chunk has gathered, and at its end. Chunks therefore grow with the lead.
"""

import heapq
import math
from dataclasses import dataclass, field

import numpy as np

from streamtts.config.pipeline import VocoderConfig
from streamtts.engine.messages import Drawn, Ended

# How fast the remembered worst step and decode times fade, for each new one.
FADE = 0.97
SHORTEST_FIRST_CHUNK_S = 0.02
# How long a new stream yields to those about to run dry. Under overload there always are some.
LONGEST_YIELD_S = 2.0


@dataclass(eq=False, slots=True)
class Stream:
    id: int
    dry_at_s: float | None  # None until the turn's first audio
    speed: float
    frames: list[np.ndarray] = field(default_factory=list)
    # How many of `frames` are the lead-in that comes before the speech, and the repeats that follow it.
    lead: int = 0
    tail: int = 0
    # Frames given to the codec, with the filler that follows the last real one.
    fed: int = 0
    # While it has fewer frames than this, only time or its end can make it due.
    wakes_at_frames: int = 0
    yields_until_s: float = math.inf
    slot: int | None = None
    drawn: list[Drawn] = field(default_factory=list)
    attended: list[int] = field(default_factory=list)
    ended: Ended | None = None


class ChunkPolicy:
    def __init__(self, config: VocoderConfig, sample_rate: int, frame_samples: int, lag_samples: int) -> None:
        self._sample_rate, self._low_lead_s = sample_rate, config.low_lead_s
        self._frame_s, self._lag_frames = frame_samples / sample_rate, lag_samples / frame_samples
        self._filler_frames = -(-lag_samples // frame_samples)
        self.max_frames = max(1, round(config.max_chunk_s / self._frame_s))
        self._step_s = self._last_step_s = self._decode_s = 0.0
        self._quickest_decode_s = math.inf
        self.streams: dict[int, Stream] = {}
        # Most streams are far from due, so each step looks only at those that are awake. The rest have an alarm.
        self._awake: dict[int, Stream] = {}
        self._alarms: list[tuple[float, int]] = []  # a heap of when a stream runs dry, and its id

    def add(self, stream: Stream) -> None:
        self.streams[stream.id] = self._awake[stream.id] = stream

    def remove(self, stream: Stream) -> None:
        del self.streams[stream.id]
        self._awake.pop(stream.id, None)

    def extend(self, ids: list[int], frames: np.ndarray) -> None:
        """Gives each of the streams a frame. One that has failed is gone, though the engine may still send to it."""
        for stream, frame in zip(map(self.streams.get, ids), frames):
            if stream:
                stream.frames.append(frame)
                if len(stream.frames) == stream.wakes_at_frames:
                    self._awake[stream.id] = stream

    def end(self, stream: Stream, ended: Ended, tail: int) -> None:
        stream.ended, stream.tail = ended, tail
        stream.frames += stream.frames[-1:] * tail
        self._awake[stream.id] = stream

    def saw_step(self, seconds: float) -> None:
        self._step_s, self._last_step_s = max(seconds, self._step_s * FADE), seconds

    def saw_decode(self, seconds: float) -> None:
        self._decode_s = max(seconds, self._decode_s * FADE)
        self._quickest_decode_s = min(seconds, self._quickest_decode_s / FADE)

    def unfed(self, stream: Stream) -> int:
        if stream.fed < stream.lead:  # it is fed by itself, so that the state after it can be kept
            return stream.lead - stream.fed
        return len(stream.frames) - stream.fed + (self._filler_frames - stream.tail if stream.ended else 0)

    def due(self, now_s: float) -> list[Stream]:
        """Most urgent first: a stream about to run dry, then a new one, then the rest."""
        # A chunk must outlast the wait for the next: a step, the decode in progress, and its own.
        turnaround_s = self._step_s + 2 * self._decode_s
        low_at_s = now_s + self._low_lead_s + turnaround_s
        if len(self.streams) == 1:  # alone, it waits for nobody else's prefill or full chunk
            alone_s = max(SHORTEST_FIRST_CHUNK_S, self._last_step_s + 2 * self._quickest_decode_s)
            turnaround_s = min(turnaround_s, alone_s)
        while self._alarms and self._alarms[0][0] < low_at_s:
            dry_at_s, stream_id = heapq.heappop(self._alarms)
            if (stream := self.streams.get(stream_id)) and stream.dry_at_s == dry_at_s:
                self._awake[stream_id] = stream
        due = []
        for stream in list(self._awake.values()):
            count = len(stream.frames)
            if stream.ended or count - stream.fed >= self.max_frames or stream.fed < stream.lead:
                due.append(stream)
            elif stream.dry_at_s is None:
                ready_s = (count - stream.lead - self._lag_frames) * self._frame_s / stream.speed
                if count > stream.fed and ready_s > 0 and ready_s >= turnaround_s:
                    due.append(stream)
            elif stream.dry_at_s >= low_at_s:
                stream.wakes_at_frames = stream.fed + self.max_frames
                heapq.heappush(self._alarms, (stream.dry_at_s, stream.id))
                del self._awake[stream.id]
            elif count > stream.fed and count > self._lag_frames:
                due.append(stream)
        for stream in due:
            stream.yields_until_s = min(stream.yields_until_s, now_s + LONGEST_YIELD_S)
        return sorted(due, key=lambda stream: stream.dry_at_s or min(low_at_s, stream.yields_until_s))

    def sent(self, stream: Stream, samples: int, now_s: float) -> None:
        stream.dry_at_s = max(stream.dry_at_s or now_s, now_s) + samples / self._sample_rate / stream.speed
