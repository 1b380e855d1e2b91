"""Decides when each stream is decoded. Every decision is a pure function of a state and a time.

A small chunk costs nearly as much as a large one. So a stream is decoded only when it must be: for its first audio,
when its listener's buffer is low, when a full chunk has gathered, and at its end. Chunks grow with the buffer.

Under load, each decode also takes time from the engine, whose slower steps would call for smaller chunks still.
So decodes are then spaced out, a chunk must double its listener's buffer, and a stream rebuffers after an underrun.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from streamtts.config.pipeline import VocoderConfig
from streamtts.device.vocoder.stream import Stream
from streamtts.device.vocoder.timings import Timings

MAX_ROWS = 32  # streams in one decode
AT_ONCE, NEVER = -math.inf, math.inf


@dataclass(frozen=True, slots=True)
class Tuning:
    """Chosen on an H100."""

    shortest_first_chunk_s: float = 0.02
    # How long a new stream yields to those whose buffers are low. Under overload there always are some.
    longest_yield_s: float = 2.0
    # From this many streams on, the vocoder is under load, and pauses between decodes.
    loaded_streams: float = 8
    pause_per_stream_s: float = 0.0005
    longest_pause_s: float = 0.03
    # Past this many streams, a chunk may also queue in the link and in its front.
    queueing_streams: float = 256
    queueing_per_stream_s: float = 0.0002
    longest_queueing_s: float = 0.06


class Margins(NamedTuple):
    """What the load and the recent timings ask of every stream."""

    is_loaded: bool
    turnaround_s: float  # how long a listener may have to wait for its next chunk
    low_buffer_s: float
    least_frames: int  # in a chunk that does not double its listener's buffer
    pause_s: float  # between decodes


class ChunkPolicy:
    def __init__(
        self,
        config: VocoderConfig,
        sample_rate: int,
        frame_samples: int,
        lag_samples: int,
        tuning: Tuning | None = None,
        engine_rows: int = 1,
    ) -> None:
        self.sample_rate, self._low_lead_s, self._tuning = sample_rate, config.low_lead_s, tuning or Tuning()
        self._frame_s, self._lag_frames = frame_samples / sample_rate, lag_samples / frame_samples
        self._filler_frames = -(-lag_samples // frame_samples)
        self.max_frames = max(1, round(config.longest_chunk_s(engine_rows) / self._frame_s))

    def margins(self, timings: Timings, streams: int) -> Margins:
        tuning, is_loaded = self._tuning, streams >= self._tuning.loaded_streams
        # The wait for a chunk is a step, the decode in progress, and its own.
        turnaround_s = timings.slowest_step_s + 2 * timings.slowest_decode_s
        # Where a step takes nearly as long as its frame lasts, chunks of one frame would never build a buffer.
        extra_frames = int(min(turnaround_s, 2 * timings.mean_step_s) / self._frame_s) if is_loaded else 0
        turnaround_s += extra_frames * timings.mean_step_s
        queueing_s = tuning.queueing_per_stream_s * max(0, streams - tuning.queueing_streams)
        turnaround_s += min(tuning.longest_queueing_s, queueing_s)
        low_buffer_s = self._low_lead_s + turnaround_s
        if streams == 1:  # alone, it waits for nobody else's prefill or full chunk
            alone_s = timings.last_step_s + 2 * timings.quickest_decode_s
            turnaround_s = min(turnaround_s, max(tuning.shortest_first_chunk_s, alone_s))
        pause_s = min(tuning.longest_pause_s, tuning.pause_per_stream_s * streams) if is_loaded else 0.0
        return Margins(is_loaded, turnaround_s, low_buffer_s, 1 + extra_frames, pause_s)

    def due_at_s(self, stream: Stream, margins: Margins, now_s: float) -> float:
        """When the stream is due, if it gets no more frames. It may get none: its text may still be arriving."""
        count, dry_at_s = len(stream.frames), stream.dry_at_s
        if stream.ended or count >= stream.fed + self.max_frames or stream.fed < stream.lead_in:
            return AT_ONCE
        ready_frames = count - self._spent_frames(stream)
        if ready_frames <= 0:
            return NEVER
        ready_s = ready_frames * self._frame_s / stream.speed
        if dry_at_s is not None and dry_at_s >= now_s:  # the listener is playing
            if not margins.is_loaded:
                return dry_at_s - margins.low_buffer_s
            last_chance_s = margins.turnaround_s if ready_frames >= margins.least_frames else 0
            return dry_at_s - min(margins.low_buffer_s, max(ready_s, last_chance_s))
        if stream.has_sounded:  # an underrun
            return AT_ONCE if not margins.is_loaded or ready_s >= 2 * margins.low_buffer_s else NEVER
        return AT_ONCE if ready_s - stream.held_s >= margins.turnaround_s else NEVER

    def frames_to_wait_for(self, stream: Stream, margins: Margins, now_s: float) -> int:
        """A stream that is not due stays so until it has this many frames, it ends, or its buffer becomes low."""
        full = stream.fed + self.max_frames
        if stream.dry_at_s is not None and stream.dry_at_s > now_s + margins.low_buffer_s:
            return full
        return min(full, int(self._spent_frames(stream)) + 1)

    def decode_at_s(self, due: list[Stream], margins: Margins, last_decode_at_s: float) -> float:
        """Streams that are due wait out the pause for others to join them, unless one of them has no time to."""
        if not margins.is_loaded or len(due) >= MAX_ROWS:
            return AT_ONCE
        dry_at_s = min(AT_ONCE if stream.dry_at_s is None else stream.dry_at_s for stream in due)
        return min(last_decode_at_s + margins.pause_s, dry_at_s - margins.turnaround_s)

    def by_urgency(self, due: list[Stream], margins: Margins, now_s: float) -> list[Stream]:
        """Those whose buffers are low, then the new ones, then the rest."""
        low_at_s, yield_s = now_s + margins.low_buffer_s, self._tuning.longest_yield_s
        return sorted(due, key=lambda stream: stream.dry_at_s or min(low_at_s, stream.first_due_at_s + yield_s))

    def can_start(self, stream: Stream, samples: int, margins: Margins, now_s: float) -> bool:
        """Whether a first sound of this length would last until the next chunk."""
        return stream.dry_after_s(samples / self.sample_rate, now_s) >= now_s + margins.turnaround_s

    def unfed(self, stream: Stream) -> int:
        if stream.fed < stream.lead_in:  # it is fed by itself, so that the state after it can be kept
            return stream.lead_in - stream.fed
        return len(stream.frames) - stream.fed + (self._filler_frames - stream.tail if stream.ended else 0)

    def _spent_frames(self, stream: Stream) -> float:
        """The frames up to here give no new audio."""
        return max(stream.fed, stream.lead_in + self._lag_frames)
