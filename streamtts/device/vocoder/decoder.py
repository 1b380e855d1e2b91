"""Runs a codec over batches of streams, each at its own place and with its own number of frames."""

import math
import struct
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamtts.device.vocoder.policy import MAX_ROWS
from streamtts.models.family import Codec
from streamtts.models.layers.conv import Chunk, StreamState
from streamtts.ops.device import Fence, HostBuffer
from streamtts.ops.graphs import GraphRunner, bucket
from streamtts.ops.reference import Clock

# Each row of a decode's input starts with its stream's fields of the `Clock`, and goes on with its frames.
ROW_HEAD = struct.Struct("4i")


class Excerpt(NamedTuple):
    slot: int
    frames: Sequence[bytes]  # all of the stream's so far, in the codec's dtype
    start: int
    length: int  # may reach past the last frame once the stream has ended, to bring out what the codec holds back
    # How many of `frames`, at the start and at the end, are only context. Their audio is dropped.
    lead: int = 0
    tail: int = 0


class Decode(NamedTuple):
    """A launched decode."""

    rows: np.ndarray  # filled once the fence has passed: each feed's samples, then a 1 if some of them are NaN
    spans: list[slice]  # the part of each row that is speech
    fence: Fence


class StreamDecoder:
    """Every call to torch hands over the GIL and waits to get it back, so a decode makes just one copy each way."""

    def __init__(self, codec: Codec, graphs: GraphRunner, slots: int) -> None:
        self.codec, self.graphs, self.slots = codec, graphs, slots
        self.tail_frames, self.frame_shape = codec.tail_frames, codec.frame_shape
        # After the streams' slots come one for padding rows, and those that keep the state after a lead-in.
        self._state = StreamState(slots + 1 + codec.primed_voices)
        self._primed: OrderedDict[bytes, int] = OrderedDict()  # least recently used first
        self.frame_dtype = torch.empty(0, dtype=codec.frame_dtype).numpy().dtype
        self._frame_bytes = math.prod(codec.frame_shape) * self.frame_dtype.itemsize
        # A buffer for each of two flights, the newest first.
        self._uploads = [HostBuffer(graphs.device, torch.uint8) for _ in range(2)]
        self._downloads = [HostBuffer(graphs.device, torch.float32) for _ in range(2)]
        self._row_buckets: list[int] = []
        self._width_buckets: list[int] = []
        with graphs.active():
            _, self.lag_samples = graphs.run(self._decode, self._pack([], 1, 1))

    def capture(self, max_frames: int) -> None:
        if self.graphs.enabled:
            self._row_buckets, self._width_buckets = doublings(MAX_ROWS), doublings(max_frames)
        for rows in reversed(self._row_buckets):
            for width in reversed(self._width_buckets):
                self.graphs.capture(self._decode, self._pack([], rows, width))
        if self.codec.primed_voices:
            self.graphs.capture(self._copy, torch.tensor([self.slots, self.slots]))

    def launch(self, feeds: Sequence[Excerpt]) -> Decode:
        """Does not wait for the device. At most two flights may be unresolved, and they resolve in order."""
        self._uploads.reverse()
        self._downloads.reverse()
        rows = bucket(len(feeds), self._row_buckets)
        width = bucket(max(feed.length for feed in feeds), self._width_buckets)
        decoded, _ = self.graphs.run(self._decode, self._pack(feeds, rows, width))
        samples, fence = self._downloads[0].download(decoded), Fence(self.graphs.device)
        hop, spans = self.codec.samples_per_frame, []
        for feed in feeds:
            first = feed.start * hop - self.lag_samples
            stop = min(feed.length * hop, (len(feed.frames) - feed.tail) * hop - first)
            spans.append(slice(max(0, feed.lead * hop - first), max(0, stop)))
        return Decode(samples[: len(feeds)], spans, fence)

    def resolve(self, flight: Decode) -> list[np.ndarray | None]:
        """The samples that each feed completes, or None if some are NaN. Joined, they equal a one-pass decode."""
        flight.fence.wait()
        return [None if row[-1] else row[span] for row, span in zip(flight.rows.copy(), flight.spans)]

    def remember(self, lead_in: bytes, slot: int) -> None:
        """Keeps the state of a slot that has been fed this lead-in and nothing else."""
        if self.codec.primed_voices and lead_in not in self._primed:
            is_full = len(self._primed) == self.codec.primed_voices
            self._primed[lead_in] = self._primed.popitem(False)[1] if is_full else self.slots + 1 + len(self._primed)
            self.graphs.run(self._copy, torch.tensor([slot, self._primed[lead_in]]))

    def recall(self, lead_in: bytes, slot: int) -> bool:
        """Gives a slot the state that follows this lead-in, if that is still kept."""
        if lead_in not in self._primed:
            return False
        self._primed.move_to_end(lead_in)
        self.graphs.run(self._copy, torch.tensor([self._primed[lead_in], slot]))
        return True

    def _pack(self, feeds: Sequence[Excerpt], rows: int, width: int) -> Tensor:
        size, parts = width * self._frame_bytes, []
        for slot, frames, start, length, _, _ in [*feeds, *[Excerpt(self.slots, (), 0, 0)] * (rows - len(feeds))]:
            fed = b"".join(frames[start : start + length])
            parts += [ROW_HEAD.pack(slot, start, length, len(frames)), fed.ljust(size, b"\0")]
        packed, array = self._uploads[0].view(rows, ROW_HEAD.size + size)
        array.data.cast("B")[:] = b"".join(parts)
        return packed

    def _decode(self, packed: Tensor) -> tuple[Tensor, int]:
        slots, starts, counts, ends = packed[:, : ROW_HEAD.size].view(torch.int32).T.contiguous()
        frames = packed[:, ROW_HEAD.size :].view(self.codec.frame_dtype)
        frames = frames.unflatten(1, (-1, *self.codec.frame_shape)).contiguous()
        chunk = Chunk(self._state, Clock(slots, starts, counts, ends, frames.shape[1]))
        signal = self.codec.decode(frames, chunk)
        samples = signal.values[..., 0].clamp(-1, 1).float()
        is_fed = torch.arange(frames.shape[1], device=frames.device) < counts[:, None]
        has_nan = samples.unflatten(1, (frames.shape[1], -1)).sum(2).isnan().logical_and_(is_fed).any(1, keepdim=True)
        return torch.cat([samples, has_nan.float()], 1), signal.lag

    def _copy(self, slots: Tensor) -> None:
        source, target = slots.split(1)
        for tails in self._state.tails.values():
            tails.index_copy_(0, target, tails.index_select(0, source))


def doublings(largest: int) -> list[int]:
    return [1 << power for power in range((largest - 1).bit_length())] + [largest]
