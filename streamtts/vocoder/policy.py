"""Decides which streams to decode, and when. No torch, and no clock of its own.

Small chunks are dear, so a stream is decoded only when it must be: for its first audio, when its listener is about
to run dry, when a full chunk has gathered, and at its end. Chunks therefore grow with the lead.
"""

import math
from collections.abc import Collection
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

    def saw_step(self, seconds: float) -> None:
        self._step_s, self._last_step_s = max(seconds, self._step_s * FADE), seconds

    def saw_decode(self, seconds: float) -> None:
        self._decode_s = max(seconds, self._decode_s * FADE)
        self._quickest_decode_s = min(seconds, self._quickest_decode_s / FADE)

    def unfed(self, stream: Stream) -> int:
        if stream.fed < stream.lead:  # it is fed by itself, so that the state after it can be kept
            return stream.lead - stream.fed
        return len(stream.frames) - stream.fed + (self._filler_frames - stream.tail if stream.ended else 0)

    def due(self, streams: Collection[Stream], now_s: float) -> list[Stream]:
        """Most urgent first: a stream about to run dry, then a new one, then the rest."""
        # A chunk must outlast the wait for the next: a step, the decode in progress, and its own.
        turnaround_s = self._step_s + 2 * self._decode_s
        low_at_s = now_s + self._low_lead_s + turnaround_s
        if len(streams) == 1:  # alone, it waits for nobody else's prefill or full chunk
            alone_s = max(SHORTEST_FIRST_CHUNK_S, self._last_step_s + 2 * self._quickest_decode_s)
            turnaround_s = min(turnaround_s, alone_s)
        due = []
        for stream in streams:
            count = len(stream.frames)
            if stream.ended or count - stream.fed >= self.max_frames or stream.fed < stream.lead:
                due.append(stream)
            elif count > stream.fed and count > self._lag_frames:
                if stream.dry_at_s is None:
                    if (count - stream.lead - self._lag_frames) * self._frame_s / stream.speed >= turnaround_s:
                        due.append(stream)
                elif stream.dry_at_s < low_at_s:
                    due.append(stream)
        for stream in due:
            stream.yields_until_s = min(stream.yields_until_s, now_s + LONGEST_YIELD_S)
        return sorted(due, key=lambda stream: stream.dry_at_s or min(low_at_s, stream.yields_until_s))

    def sent(self, stream: Stream, samples: int, now_s: float) -> None:
        stream.dry_at_s = max(stream.dry_at_s or now_s, now_s) + samples / self._sample_rate / stream.speed
