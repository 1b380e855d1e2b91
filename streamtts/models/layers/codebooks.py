"""A small transformer that, given a frame's first code, draws its other codes one after another."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.layers.transformer import Transformer
from streamtts.ops.reference import Matrix


class CodebookDecoder:
    """For each code that it draws, it has a table to embed the code before, and a head."""

    def __init__(
        self, stack: Transformer, tables: Sequence[Tensor], heads: Sequence[Matrix], *, filter_first: bool
    ) -> None:
        self.stack, self.tables, self.heads, self._filter_first = stack, tables, heads, filter_first

    def __call__(
        self, hidden: Tensor, code: Tensor, uniform: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor
    ) -> list[tuple[Tensor, Tensor]]:
        """The logits [rows, 1, codes] and the code [rows, 1] of each codebook after that of `code`."""
        ops, past, draws = self.stack.ops, self.stack.scratch(len(hidden), 1 + len(self.heads)), []
        for book, (table, head) in enumerate(zip(self.tables, self.heads)):
            x, start = F.embedding(code, table), book + 1
            if book == 0:  # position 0 predicts nothing, so it needs no pass of its own
                x, start = torch.cat([hidden[:, None], x], 1), 0
            logits = ops.project(self.stack.short(x, past, start)[:, -1], head)[:, None]
            code = ops.sample(logits, uniform[:, book : book + 1], temperature, top_k, top_p, self._filter_first)
            draws.append((logits, code))
        return draws
