"""The talker's inputs. All its tables are rows of one, so that a prompt is one upload, one look-up and a sum."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from streamtts.models.family import AUDIO, Prompt
from streamtts.models.layers.weights import Weights
from streamtts.models.qwen3.config import BOOKS, CODES, Config
from streamtts.models.qwen3.prompt import NOTHING, VECTOR
from streamtts.ops.device import upload

PROJECTED_AT_ONCE = 8192


class Embeddings:
    """The rows are: each codebook's codes, the first one's control tokens, zeros, and the text's tokens."""

    def __init__(self, weights: Weights, config: Config, text_pad: int) -> None:
        width, names = (
            config["hidden_size"],
            (f"code_predictor.model.codec_embedding.{i}.weight" for i in range(BOOKS - 1)),
        )
        first = weights.take("model.codec_embedding.weight", config["vocab_size"], width)
        codec = [first[:CODES], *(weights.take(name, CODES, width) for name in names), first[CODES:]]
        self.zero_row = sum(map(len, codec))
        self.table = torch.cat([*codec, first.new_zeros(1, width), *_project_text(weights, config)])
        self.books = self.table[: BOOKS * CODES].view(BOOKS, CODES, width)
        self.offsets = torch.arange(BOOKS, device=weights.device) * CODES
        self.text_pad = text_pad

    def of_frames(self, frames: Tensor) -> Tensor:
        return F.embedding(frames + self.offsets, self.table).sum(1) + self.table[self.zero_row + 1 + self.text_pad]

    def of_prompt(self, prompt: Prompt, start: int) -> Tensor:
        text, codec = np.array([prompt.ids, prompt.second_ids or [NOTHING] * len(prompt.ids)])[:, start:]
        rows = np.full((len(text), 2 if prompt.frames is None else 1 + BOOKS), self.zero_row)
        rows[:, 0] += 1 + np.where(text == AUDIO, self.text_pad, text)
        rows[codec >= 0, 1] = codec[codec >= 0] + (BOOKS - 1) * CODES
        if prompt.frames is not None:  # they follow the text, so `start` is never past any of them
            rows[text == AUDIO, 1:] = prompt.frames + np.arange(BOOKS) * CODES
        inputs = F.embedding(upload(rows, self.table.device), self.table).sum(1)
        if prompt.vector is not None and VECTOR in codec:
            inputs[codec.tolist().index(VECTOR)] += upload(prompt.vector.copy(), self.table.device)
        return inputs


def _project_text(weights: Weights, config: Config) -> list[Tensor]:
    """A token's projection depends on nothing but the token, so it is done once, for the whole vocabulary."""
    inner, take = config["text_hidden_size"], weights.under("text_projection.linear_").take
    first = take("fc1.weight", inner, inner), take("fc1.bias", inner)
    second = take("fc2.weight", config["hidden_size"], inner), take("fc2.bias", config["hidden_size"])
    table = weights.take("model.text_embedding.weight", config["text_vocab_size"], inner)
    return [F.linear(F.silu(F.linear(rows, *first)), *second) for rows in table.split(PROJECTED_AT_ONCE)]
