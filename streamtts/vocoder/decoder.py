"""Runs a codec over batches of streams, each at its own place and with its own number of frames."""

from collections import OrderedDict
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
    # How many of `frames`, at the start and at the end, are only context. Their audio is dropped.
    lead: int = 0
    tail: int = 0


class Flight(NamedTuple):
    """A launched decode. Its arrays, with a row for each feed, are filled once the fence has passed."""

    samples: np.ndarray
    broken: np.ndarray
    spans: list[slice]  # the part of each row that is speech
    fence: Fence


class Buffers:
    """The host's side of one flight."""

    def __init__(self, device: torch.device, frame_dtype: torch.dtype) -> None:
        self.frames, self.clock = HostBuffer(device, frame_dtype), HostBuffer(device, torch.int32)
        self.samples, self.broken = HostBuffer(device, torch.float32), HostBuffer(device, torch.bool)


class StreamDecoder:
    def __init__(self, family: Family, graphs: GraphRunner, slots: int) -> None:
        self.family, self.graphs, self.slots = family, graphs, slots
        # After the streams' slots come one for padding rows, and those that keep the state after a lead-in.
        self._state = StreamState(slots + 1 + family.primed_voices)
        self._primed: OrderedDict[bytes, int] = OrderedDict()  # least recently used first
        self._buffers = [Buffers(graphs.device, family.frame_dtype) for _ in range(2)]  # the newest flight's first
        self._row_buckets: list[int] = []
        self._width_buckets: list[int] = []
        with graphs.active():
            _, _, self.lag_samples = graphs.run(self._decode, *self._inputs([], 1, 1))

    def capture(self, max_frames: int) -> None:
        if self.graphs.enabled:
            self._row_buckets, self._width_buckets = doublings(MAX_ROWS), doublings(max_frames)
        for rows in reversed(self._row_buckets):
            for width in reversed(self._width_buckets):
                self.graphs.capture(self._decode, *self._inputs([], rows, width))
        if self.family.primed_voices:
            self.graphs.capture(self._copy, torch.tensor([self.slots, self.slots]))

    def launch(self, feeds: Sequence[Feed]) -> Flight:
        """Does not wait for the device. At most two flights may be unresolved, and they resolve in order."""
        self._buffers.reverse()
        rows = bucket(len(feeds), self._row_buckets)
        width = bucket(max(feed.length for feed in feeds), self._width_buckets)
        decoded, has_nan, _ = self.graphs.run(self._decode, *self._inputs(feeds, rows, width))
        buffers, hop, spans = self._buffers[0], self.family.codec.samples_per_frame, []
        samples, broken = buffers.samples.download(decoded[: len(feeds)]), buffers.broken.download(has_nan)
        fence = Fence(self.graphs.device)
        for feed in feeds:
            first = feed.start * hop - self.lag_samples
            stop = min(feed.length * hop, (len(feed.frames) - feed.tail) * hop - first)
            spans.append(slice(max(0, feed.lead * hop - first), stop))
        return Flight(samples, broken, spans, fence)

    def resolve(self, flight: Flight) -> list[np.ndarray | None]:
        """The samples that each feed completes, or None if some are NaN. Joined, they equal a one-pass decode."""
        flight.fence.wait()
        rows = zip(flight.samples.copy(), flight.broken.tolist(), flight.spans)
        return [None if is_broken else row[span] for row, is_broken, span in rows]

    def decode(self, feeds: Sequence[Feed]) -> list[np.ndarray | None]:
        return self.resolve(self.launch(feeds))

    def remember(self, lead_in: bytes, slot: int) -> None:
        """Keeps the state of a slot that has been fed this lead-in and nothing else."""
        if self.family.primed_voices and lead_in not in self._primed:
            is_full = len(self._primed) == self.family.primed_voices
            self._primed[lead_in] = self._primed.popitem(False)[1] if is_full else self.slots + 1 + len(self._primed)
            self.graphs.run(self._copy, torch.tensor([slot, self._primed[lead_in]]))

    def recall(self, lead_in: bytes, slot: int) -> bool:
        """Gives a slot the state that follows this lead-in, if that is still kept."""
        if lead_in not in self._primed:
            return False
        self._primed.move_to_end(lead_in)
        self.graphs.run(self._copy, torch.tensor([self._primed[lead_in], slot]))
        return True

    def _inputs(self, feeds: Sequence[Feed], rows: int, width: int) -> tuple[Tensor, Tensor]:
        frames, host_frames = self._buffers[0].frames.view(rows, width, *self.family.frame_shape)
        clock, host_clock = self._buffers[0].clock.view(4, rows)
        padding = [(self.slots, 0, 0, 0)] * (rows - len(feeds))
        host_clock.T[:] = [(feed.slot, feed.start, feed.length, len(feed.frames)) for feed in feeds] + padding
        host_frames[:] = 0
        for row, feed in enumerate(feeds):
            if len(real := feed.frames[feed.start : feed.start + feed.length]):
                host_frames[row, : len(real)] = real
        return frames, clock

    def _decode(self, frames: Tensor, clock: Tensor) -> tuple[Tensor, Tensor, int]:
        slots, starts, counts, ends = clock
        chunk = Chunk(self._state, Clock(slots, starts, counts, ends, frames.shape[1]))
        signal = self.family.codec.decode(frames, chunk)
        samples = signal.values[..., 0].clamp(-1, 1).float()
        is_fed = torch.arange(frames.shape[1], device=frames.device) < counts[:, None]
        has_nan = samples.unflatten(1, (frames.shape[1], -1)).sum(2).isnan().logical_and_(is_fed).any(1)
        return samples, has_nan, signal.lag

    def _copy(self, slots: Tensor) -> None:
        source, target = slots.split(1)
        for tails in self._state.tails.values():
            tails.index_copy_(0, target, tails.index_select(0, source))


def doublings(largest: int) -> list[int]:
    return [1 << power for power in range((largest - 1).bit_length())] + [largest]
