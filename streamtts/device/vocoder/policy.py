"""Decides which streams to decode, and when. No torch, and no clock of its own.

Small chunks are dear, so a stream is decoded only when it must be: for its first audio, when its listener is about
to run dry, when a full chunk has gathered, and at its end. Chunks therefore grow with the lead.

In a crowd, each chunk and each decode also takes time from the engine, whose slower steps would call for smaller chunks
still. So there decodes are spaced out, a chunk must double its stream's lead, and a stream that runs dry rebuffers.
"""

import heapq
import math
from collections.abc import Container
from dataclasses import dataclass, field

from streamtts.config.pipeline import VocoderConfig
from streamtts.device.engine.messages import Drawn, Ended

# How fast the remembered worst step and decode times fade, for each new one.
FADE = 0.97
SHORTEST_FIRST_CHUNK_S = 0.02
# How long a new stream yields to those about to run dry. Under overload there always are some.
LONGEST_YIELD_S = 2.0
MAX_ROWS = 32  # streams in one decode
# From this many streams on, decodes are spaced by so much for each, unless a batch is full or a stream cannot wait.
CROWD, SPACING_S, LONGEST_SPACING_S = 8, 0.0005, 0.03
# Past this many streams, a chunk may also queue in the link and in its front, by so much for each further stream.
THRONG, TRANSIT_S, LONGEST_TRANSIT_S = 256, 0.0002, 0.06


@dataclass(eq=False, slots=True)
class Stream:
    id: int
    dry_at_s: float | None  # None until the turn's first audio
    speed: float
    frames: list[bytes] = field(default_factory=list)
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

    @property
    def held_s(self) -> float:
        """The most audio that the front keeps back to change its speed."""
        return 0.0 if self.speed == 1 else max(0.015, 0.04 / self.speed)


class ChunkPolicy:
    def __init__(self, config: VocoderConfig, sample_rate: int, frame_samples: int, lag_samples: int) -> None:
        self._sample_rate, self._low_lead_s = sample_rate, config.low_lead_s
        self._frame_s, self._lag_frames = frame_samples / sample_rate, lag_samples / frame_samples
        self._filler_frames = -(-lag_samples // frame_samples)
        self.max_frames = max(1, round(config.max_chunk_s / self._frame_s))
        self._step_s = self._last_step_s = self._usual_step_s = self._decode_s = 0.0
        self._quickest_decode_s = math.inf
        self.streams: dict[int, Stream] = {}
        # Most streams are far from due, so each step looks only at those that are awake. The rest wait for frames,
        # or for an alarm.
        self._awake: dict[int, Stream] = {}
        self._alarms: list[tuple[float, int]] = []  # a heap of when a stream runs dry, and its id
        self._generating = 0  # streams that have not ended
        self._decoded_at_s = -math.inf
        self._least_frames = 1  # in the chunk of a stream that is playing

    def add(self, stream: Stream) -> None:
        self.streams[stream.id] = self._awake[stream.id] = stream
        self._generating += 1

    def remove(self, stream: Stream) -> None:
        self._generating -= not stream.ended
        del self.streams[stream.id]
        self._awake.pop(stream.id, None)

    def extend(self, ids: list[int], frames: list[bytes]) -> None:
        """Gives each of the streams a frame. One that has failed is gone, though the engine may still send to it."""
        for stream, frame in zip(map(self.streams.get, ids), frames):
            if stream:
                stream.frames.append(frame)
                if len(stream.frames) == stream.wakes_at_frames:
                    self._awake[stream.id] = stream

    def end(self, stream: Stream, ended: Ended, tail: int) -> None:
        stream.ended, stream.tail = ended, tail
        stream.frames += stream.frames[-1:] * tail
        self._generating -= 1
        self._awake[stream.id] = stream

    def saw_step(self, seconds: float) -> None:
        self._step_s, self._last_step_s = max(seconds, self._step_s * FADE), seconds
        self._usual_step_s += (1 - FADE) * (seconds - self._usual_step_s)

    def space_from(self, now_s: float) -> None:
        """In a crowd, the next decode then waits a little for others to join it."""
        self._decoded_at_s = now_s

    def saw_decode(self, seconds: float) -> None:
        self._decode_s = max(seconds, self._decode_s * FADE)
        self._quickest_decode_s = min(seconds, self._quickest_decode_s / FADE)

    def unfed(self, stream: Stream) -> int:
        if stream.fed < stream.lead:  # it is fed by itself, so that the state after it can be kept
            return stream.lead - stream.fed
        return len(stream.frames) - stream.fed + (self._filler_frames - stream.tail if stream.ended else 0)

    def due(self, now_s: float, in_flight: Container[Stream] = ()) -> list[Stream]:
        """Most urgent first: a stream about to run dry, then a new one, then the rest."""
        # A chunk must outlast the wait for the next: a step, the decode in progress, and its own.
        turnaround_s = self._step_s + 2 * self._decode_s
        # Where a step takes nearly as long as its frame lasts, chunks of one frame would never gain a lead.
        least_s = min(turnaround_s, 2 * self._usual_step_s) if len(self.streams) >= CROWD else 0
        self._least_frames = 1 + int(least_s / self._frame_s)
        turnaround_s += (self._least_frames - 1) * self._usual_step_s
        turnaround_s += min(LONGEST_TRANSIT_S, TRANSIT_S * max(0, len(self.streams) - THRONG))
        low_at_s = now_s + self._low_lead_s + turnaround_s
        if len(self.streams) == 1:  # alone, it waits for nobody else's prefill or full chunk
            alone_s = max(SHORTEST_FIRST_CHUNK_S, self._last_step_s + 2 * self._quickest_decode_s)
            turnaround_s = min(turnaround_s, alone_s)
        while self._alarms and self._alarms[0][0] < low_at_s:
            dry_at_s, stream_id = heapq.heappop(self._alarms)
            if (stream := self.streams.get(stream_id)) and stream.dry_at_s == dry_at_s:
                self._awake[stream_id] = stream
        awake = [stream for stream in self._awake.values() if stream not in in_flight]
        due = [stream for stream in awake if self._review(stream, now_s, low_at_s, turnaround_s)]
        if self._can_wait(due, now_s, turnaround_s):
            return []
        for stream in due:
            stream.yields_until_s = min(stream.yields_until_s, now_s + LONGEST_YIELD_S)
        return sorted(due, key=lambda stream: stream.dry_at_s or min(low_at_s, stream.yields_until_s))

    def sent(self, stream: Stream, samples: int, now_s: float) -> None:
        starts_at_s = now_s - stream.held_s if stream.dry_at_s is None else max(stream.dry_at_s, now_s)
        stream.dry_at_s = starts_at_s + samples / self._sample_rate / stream.speed

    def _review(self, stream: Stream, now_s: float, low_at_s: float, turnaround_s: float) -> bool:
        """Whether the stream is due. One that is far from it is put to sleep."""
        count, dry_at_s, full = len(stream.frames), stream.dry_at_s, stream.fed + self.max_frames
        if stream.ended or count >= full or stream.fed < stream.lead:
            return True
        if dry_at_s is not None and dry_at_s >= low_at_s:
            if dry_at_s < math.inf:  # or it would never leave the heap
                heapq.heappush(self._alarms, (dry_at_s, stream.id))
            return self._sleep(stream, full)
        first = max(stream.fed, stream.lead + self._lag_frames)  # the frames up to here would give no audio
        if count <= first:
            return self._sleep(stream, min(full, int(first) + 1))
        ready_s, is_crowded = (count - first) * self._frame_s / stream.speed, len(self.streams) >= CROWD
        if dry_at_s is not None and dry_at_s >= now_s:
            is_worthwhile = not is_crowded or ready_s >= dry_at_s - now_s
            return is_worthwhile or (dry_at_s < now_s + turnaround_s and count - first >= self._least_frames)
        if dry_at_s is not None and stream.fed >= first > stream.lead:  # it ran dry in mid-segment
            return not is_crowded or ready_s >= 2 * (low_at_s - now_s)
        return ready_s - stream.held_s >= turnaround_s

    def _sleep(self, stream: Stream, until_frames: int) -> bool:
        stream.wakes_at_frames = until_frames
        del self._awake[stream.id]
        return False

    def _can_wait(self, due: list[Stream], now_s: float, turnaround_s: float) -> bool:
        """For the next step, which is sure to come only while some stream is generating."""
        if len(self.streams) < CROWD or len(due) >= MAX_ROWS or not self._generating:
            return False
        if now_s - self._decoded_at_s >= min(LONGEST_SPACING_S, SPACING_S * len(self.streams)):
            return False
        return all(stream.dry_at_s is not None and stream.dry_at_s >= now_s + turnaround_s for stream in due)
