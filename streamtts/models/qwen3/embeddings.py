"""The talker's inputs. All its tables are rows of one, so that a position's input is one look-up and a sum."""

import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.layers.weights import Weights
from streamtts.models.prompt import IN_PROMPT
from streamtts.models.qwen3.config import BOOKS, CODES, Config

PROJECTED_AT_ONCE = 8192
# In a prompt's tokens: a codebook with no code, and what is added to a control token of the first codebook.
NOTHING, CONTROL = -1, (BOOKS - 1) * CODES


class Embeddings:
    """The rows are: each codebook's codes, the first one's control tokens, zeros, the text's pad, and its tokens.

    So a text id of IN_PROMPT (-2) adds nothing, and NO_TEXT (-1) adds the pad.
    """

    def __init__(self, weights: Weights, config: Config, text_pad: int) -> None:
        width, take = config["hidden_size"], weights.take
        first = take("model.codec_embedding.weight", config["vocab_size"], width)
        rest = [take(f"code_predictor.model.codec_embedding.{i}.weight", CODES, width) for i in range(BOOKS - 1)]
        text = _project_text(weights, config)
        pad = text[text_pad // PROJECTED_AT_ONCE][text_pad % PROJECTED_AT_ONCE, None]
        self.table = torch.cat([first[:CODES], *rest, first[CODES:], torch.zeros_like(pad), pad, *text])
        self.books = self.table[: BOOKS * CODES].view(BOOKS, CODES, width)
        self._zero_row = CONTROL + len(first)
        self._text_row = self._zero_row - IN_PROMPT
        self._offsets = torch.tensor([self._text_row, *range(0, BOOKS * CODES, CODES)], device=weights.device)

    def of_tokens(self, tokens: Tensor) -> Tensor:
        return F.embedding((tokens + self._offsets).masked_fill_(tokens == NOTHING, self._zero_row), self.table).sum(1)

    def of_frames(self, frames: Tensor) -> Tensor:
        return F.embedding(frames + self._offsets[1:], self.table).sum(1)

    def of_text(self, ids: Tensor) -> Tensor:
        return F.embedding(ids + self._text_row, self.table)


def _project_text(weights: Weights, config: Config) -> list[Tensor]:
    """A token's projection depends on nothing but the token, so it is done once, for the whole vocabulary."""
    inner, take = config["text_hidden_size"], weights.under("text_projection.linear_").take
    first = take("fc1.weight", inner, inner), take("fc1.bias", inner)
    second = take("fc2.weight", config["hidden_size"], inner), take("fc2.bias", config["hidden_size"])
    table = weights.take("model.text_embedding.weight", config["text_vocab_size"], inner)
    return [F.linear(F.silu(F.linear(rows, *first)), *second) for rows in table.split(PROJECTED_AT_ONCE)]
