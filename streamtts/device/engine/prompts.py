"""Embeds the chunks of prompts that each step prefills."""

import numpy as np
import torch
from torch import Tensor

from streamtts.device.engine.scheduler import Batch
from streamtts.models.family import LanguageModel
from streamtts.models.prompt import Prompt
from streamtts.ops.device import HostBuffer, upload
from streamtts.ops.graphs import GraphRunner, bucket

# Most steps prefill a sentence or two.
USUAL_POSITIONS = 128


class Prompts:
    """A step's chunks go to `staging` [positions, input_width], one after another."""

    def __init__(self, lm: LanguageModel, graphs: GraphRunner, staging: Tensor) -> None:
        self._lm, self._graphs, self._staging = lm, graphs, staging
        self._buckets = sorted({min(USUAL_POSITIONS, len(staging)), len(staging)}) if graphs.enabled else []

    def capture(self) -> None:
        for size in reversed(self._buckets):
            self._graphs.capture(self._embed, torch.zeros(size, self._lm.prompt_columns, dtype=torch.int64))

    def stage(self, batch: Batch, buffer: HostBuffer) -> None:
        chunks = [(sequence.request.prompt, start, start + length) for sequence, start, length in batch.chunks]
        if not chunks:
            return
        count, at = sum(stop - start for _, start, stop in chunks), 0
        tokens, host_tokens = buffer.view(bucket(count, self._buckets), self._lm.prompt_columns)
        np.concatenate([prompt.tokens[start:stop] for prompt, start, stop in chunks], out=host_tokens[:count])
        host_tokens[count:].fill(0)
        self._graphs.run(self._embed, tokens)
        for prompt, start, stop in chunks:
            self._add_vectors(prompt, start, stop, at)
            at += stop - start

    def _embed(self, tokens: Tensor) -> None:
        self._staging[: len(tokens)] = self._lm.embed(tokens)

    def _add_vectors(self, prompt: Prompt, start: int, stop: int, at: int) -> None:
        first, last = prompt.vectors_before(start), prompt.vectors_before(stop)
        if prompt.vectors is not None and first < last:
            rows = upload(np.array(prompt.vector_positions[first:last]) + (at - start), self._staging.device)
            self._staging[rows] += self._lm.embed_vectors(prompt.vectors)[first:last]
