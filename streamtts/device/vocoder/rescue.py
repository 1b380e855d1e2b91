"""Decodes in float32 the streams that overflow a float16 codec."""

import logging
from collections import OrderedDict
from collections.abc import Callable

import numpy as np

from streamtts.device.vocoder.decoder import Excerpt, StreamDecoder
from streamtts.models.family import Codec
from streamtts.ops.graphs import GraphRunner

log = logging.getLogger(__name__)

SLOTS = 16
CURE = "set vocoder.dtype=float32"


class Rescue:
    """A stream is decoded again from its first frame, so its listener hears no join. It has no graphs, and is slow."""

    def __init__(self, load_codec: Callable[[], Codec], graphs: GraphRunner, max_frames: int) -> None:
        self._load_codec, self._graphs, self._max_frames = load_codec, graphs, max_frames
        self._decoder: StreamDecoder | None = None
        # By stream, least recently used first: its slot, and how many frames that has had.
        self._slots: OrderedDict[int, tuple[int, int]] = OrderedDict()

    def has(self, stream_id: int) -> bool:
        return stream_id in self._slots

    def decode(self, stream_id: int, feed: Excerpt) -> np.ndarray | None:
        if self._decoder is None:
            log.warning("The codec overflowed in float16, so it falls back to float32. If that leaves gaps, %s", CURE)
            self._decoder = StreamDecoder(self._load_codec(), self._graphs, SLOTS)
        if stream_id not in self._slots:
            self._slots[stream_id] = (
                self._slots.popitem(False)[1][0] if len(self._slots) == SLOTS else len(self._slots),
                0,
            )
        slot, fed = self._slots[stream_id]
        self._slots[stream_id] = slot, feed.start + feed.length
        self._slots.move_to_end(stream_id)
        for start in range(fed, feed.start, self._max_frames):
            past = feed._replace(slot=slot, start=start, length=min(self._max_frames, feed.start - start))
            self._decoder.resolve(self._decoder.launch([past]))
        return self._decoder.resolve(self._decoder.launch([feed._replace(slot=slot)]))[0]
