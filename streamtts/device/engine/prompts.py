"""Holds prompts from their admission until they are prefilled, and embeds the chunks that each step takes."""

import numpy as np
import torch
from torch import Tensor

from streamtts.device.engine.scheduler import Batch, Sequence
from streamtts.models.family import Family
from streamtts.ops.device import HostBuffer
from streamtts.ops.graphs import GraphRunner, bucket

# Most steps prefill a sentence or two.
USUAL_POSITIONS = 128


class Prompts:
    """A step's chunks go to `staging` [positions, input_width], one after another."""

    def __init__(self, family: Family, graphs: GraphRunner, staging: Tensor) -> None:
        self._family, self._graphs, self._staging = family, graphs, staging
        self._buckets = sorted({min(USUAL_POSITIONS, len(staging)), len(staging)}) if graphs.enabled else []
        self._columns = 1 + family.frame_shape[0]
        # By slot, the first position that is not cached, and the prompt from there: as codes if it can be.
        self._held: dict[int, tuple[int, np.ndarray | Tensor]] = {}

    def capture(self) -> None:
        for size in reversed(self._buckets) if self._family.embed_codes else ():
            self._graphs.capture(self._embed, torch.zeros(size, self._columns, dtype=torch.int64))

    def admit(self, sequence: Sequence) -> None:
        family, prompt, first = self._family, sequence.request.prompt, sequence.fed
        rest = prompt.codes(first, *family.frame_shape) if family.embed_codes else family.embed(prompt, first)
        self._held[sequence.slot] = first, rest

    def stage(self, batch: Batch, buffer: HostBuffer) -> None:
        chunks: list = []
        for sequence, start, length in batch.chunks:
            first, rest = self._held[sequence.slot]
            chunks.append(rest if length == len(rest) else rest[start - first : start - first + length])
            if start + length == sequence.prompt_length:
                del self._held[sequence.slot]
        count = sum(map(len, chunks))
        if count and self._family.embed_codes:
            codes, host_codes = buffer.view(bucket(count, self._buckets), self._columns)
            np.concatenate(chunks, out=host_codes[:count])
            host_codes[count:].fill(0)
            self._graphs.run(self._embed, codes)
        elif count:
            torch.cat(chunks, out=self._staging[:count])

    def _embed(self, codes: Tensor) -> None:
        assert self._family.embed_codes
        self._staging[: len(codes)] = self._family.embed_codes(codes)
