"""The code predictor: a small transformer that, given a frame's first code, draws the other fifteen in turn."""

import torch
from torch import Tensor

from streamtts.models.layers.codebooks import CodebookDecoder
from streamtts.models.layers.transformer import Linear, Transformer, TransformerShape, rope_table
from streamtts.models.layers.weights import Weights
from streamtts.models.qwen3.config import BOOKS, CODES, Config
from streamtts.ops.reference import GREEDY_BELOW


class Predictor:
    """`tables` [BOOKS, CODES, width] are the talker's embeddings of each codebook."""

    def __init__(self, weights: Weights, config: Config, generation: Config, tables: Tensor) -> None:
        shape, talker_width = TransformerShape.of(config, qk_norm=True), tables.shape[2]
        stack = Transformer(weights.under("model."), shape, rope_table(BOOKS, shape.head_dim, config["rope_theta"]))
        heads = [weights.take(f"lm_head.{index}.weight", CODES, shape.width) for index in range(BOOKS - 1)]
        self.narrow, tables = None, tables[:-1]
        if talker_width != shape.width:
            self.narrow = Linear(weights.under("small_to_mtp_projection."), shape.width, talker_width)
            tables = self.narrow(tables)
        matrices = [weights.ops.pack(head, None) for head in heads]
        self.decoder = CodebookDecoder(stack, tables.unbind(), matrices, filter_first=False)
        self.settings = [generation[f"subtalker_{name}"] for name in ("temperature", "top_k", "top_p")]

    def __call__(
        self, hidden: Tensor, code: Tensor, uniform: Tensor, request_temperature: Tensor
    ) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
        """The logits [rows, 1, CODES] and the code [rows, 1] of each codebook after `code`'s, and their temperature.

        It samples by its own settings, whatever a request's are, unless the request is greedy.
        """
        temperature, top_k, top_p = (torch.full_like(request_temperature, value) for value in self.settings)
        temperature.masked_fill_(request_temperature <= GREEDY_BELOW, 0)
        hidden = self.narrow(hidden) if self.narrow else hidden
        return self.decoder(hidden, code, uniform, temperature, top_k, top_p), temperature
