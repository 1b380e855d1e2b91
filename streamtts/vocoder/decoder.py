"""Runs a codec over batches of streams, each at its own place and with its own number of frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamtts.accel.device import Fence, HostBuffer
from streamtts.accel.graphs import GraphRunner, bucket
from streamtts.accel.plain import Clock
from streamtts.layers.conv import Chunk, StreamState
from streamtts.models.family import Family

MAX_ROWS = 32


class Feed(NamedTuple):
    slot: int
    frames: Sequence[np.ndarray]  # all of the stream's so far
    start: int
    length: int  # may reach past the last frame once the stream has ended, to bring out what the codec holds back


class StreamDecoder:
    def __init__(self, family: Family, graphs: GraphRunner, slots: int) -> None:
        self._family, self.graphs, self.slots = family, graphs, slots
        self._state = StreamState(slots + MAX_ROWS)  # padding rows own the extra slots
        self._frames = HostBuffer(graphs.device, family.frame_dtype)
        self._clock = HostBuffer(graphs.device, torch.int32)
        self._samples = HostBuffer(graphs.device, torch.float32)
        self._row_buckets: list[int] = []
        self._width_buckets: list[int] = []
        with graphs.active():
            _, self.lag_samples = graphs.run(self._decode, *self._inputs([], 1, 1))

    def capture(self, max_frames: int) -> None:
        if self.graphs.enabled:
            self._row_buckets, self._width_buckets = doublings(MAX_ROWS), doublings(max_frames)
        for rows in reversed(self._row_buckets):
            for width in reversed(self._width_buckets):
                self.graphs.capture(self._decode, *self._inputs([], rows, width))

    def decode(self, feeds: Sequence[Feed]) -> list[np.ndarray]:
        """The samples that each feed completes. Joined, they equal a one-pass decode of the stream."""
        rows = bucket(len(feeds), self._row_buckets)
        width = bucket(max(feed.length for feed in feeds), self._width_buckets)
        decoded, _ = self.graphs.run(self._decode, *self._inputs(feeds, rows, width))
        samples = self._samples.download(decoded[: len(feeds)])
        Fence(self.graphs.device).wait()
        hop, chunks = self._family.codec.samples_per_frame, []
        for row, feed in zip(samples.copy(), feeds):
            first = feed.start * hop - self.lag_samples
            chunks.append(row[max(0, -first) : min(feed.length * hop, len(feed.frames) * hop - first)])
        return chunks

    def _inputs(self, feeds: Sequence[Feed], rows: int, width: int) -> tuple[Tensor, Tensor]:
        frames, host_frames = self._frames.view(rows, width, *self._family.frame_shape)
        clock, host_clock = self._clock.view(4, rows)
        host_frames[:], host_clock[0], host_clock[1:] = 0, np.arange(self.slots, self.slots + rows), 0
        for row, feed in enumerate(feeds):
            host_clock[:, row] = feed.slot, feed.start, feed.length, len(feed.frames)
            if len(real := feed.frames[feed.start : feed.start + feed.length]):
                host_frames[row, : len(real)] = real
        return frames, clock

    def _decode(self, frames: Tensor, clock: Tensor) -> tuple[Tensor, int]:
        slots, starts, counts, ends = clock
        chunk = Chunk(self._state, Clock(slots, starts, counts, ends, frames.shape[1]))
        signal = self._family.codec.decode(frames, chunk)
        return signal.values[..., 0].clamp(-1, 1).float(), signal.lag


def doublings(largest: int) -> list[int]:
    return [1 << power for power in range((largest - 1).bit_length())] + [largest]
