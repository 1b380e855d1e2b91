"""The code predictor: a small transformer that, given a frame's first code, draws the other fifteen in turn."""

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.layers.transformer import Linear, Transformer, rope_table
from streamtts.models.layers.weights import Weights
from streamtts.models.qwen3.config import BOOKS, CODES, Config, stack_shape
from streamtts.ops.reference import GREEDY_BELOW


class Predictor:
    """`tables` [BOOKS, CODES, width] are the talker's embeddings of each codebook."""

    def __init__(self, weights: Weights, config: Config, generation: Config, tables: Tensor) -> None:
        shape, talker_width = stack_shape(config, qk_norm=True), tables.shape[2]
        self.ops = weights.ops
        self.stack = Transformer(
            weights.under("model."), shape, rope_table(BOOKS, shape.head_dim, config["rope_theta"])
        )
        self.heads = [
            self.ops.pack(weights.take(f"lm_head.{index}.weight", CODES, shape.width), None)
            for index in range(BOOKS - 1)
        ]
        self.narrow, self.tables = None, tables[:-1]
        if talker_width != shape.width:
            self.narrow = Linear(weights.under("small_to_mtp_projection."), shape.width, talker_width)
            self.tables = self.narrow(self.tables)
        self.settings = [generation[f"subtalker_{name}"] for name in ("temperature", "top_k", "top_p")]

    def __call__(
        self, hidden: Tensor, code: Tensor, uniform: Tensor, request_temperature: Tensor
    ) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
        """The logits [rows, 1, CODES] and the code [rows, 1] of each codebook after `code`'s, and their temperature.

        It samples by its own settings, whatever a request's are, unless the request is greedy.
        """
        temperature, top_k, top_p = (torch.full_like(request_temperature, value) for value in self.settings)
        temperature.masked_fill_(request_temperature <= GREEDY_BELOW, 0)
        past, draws = self.stack.scratch(len(hidden), BOOKS), []
        for book, head in enumerate(self.heads):
            x, start = F.embedding(code, self.tables[book]), book + 1
            if book == 0:  # position 0 predicts nothing, so it needs no pass of its own
                x, start = torch.cat([(self.narrow(hidden) if self.narrow else hidden)[:, None], x], 1), 0
            logits = self.ops.project(self.stack.short(x, past, start)[:, -1], head)[:, None]
            code = self.ops.sample(logits, uniform[:, book : book + 1], temperature, top_k, top_p, False)
            draws.append((logits, code))
        return draws, temperature
