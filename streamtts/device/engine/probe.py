"""Watches where in its text each decoding request is looking, from inside the backbone's forward pass."""

from functools import partial
from itertools import groupby

import torch
from msgspec import Struct
from torch import Tensor

from streamtts.device.engine.backbones.native import NativeBackbone
from streamtts.device.engine.messages import Request
from streamtts.models.family import LanguageModel
from streamtts.ops.device import SlotTable
from streamtts.ops.reference import Paging


class Head(Struct, frozen=True):
    """An attention head. Its layer is counted through all of the language model's stacks."""

    layer: int
    index: int


def all_heads(lm: LanguageModel) -> list[Head]:
    counts = [stack.shape.heads for stack in lm.stacks for _ in stack.layers]
    return [Head(layer, index) for layer, count in enumerate(counts) for index in range(count)]


class Probe:
    def __init__(self, lm: LanguageModel, backbone: NativeBackbone, slots: int, heads: list[Head]) -> None:
        like, layers = lm.stacks[0].norm.gain, [layer for stack in lm.stacks for layer in stack.layers]
        self._ops = lm.stacks[0].ops
        self.texts = SlotTable(slots + 1, 2, like.device)  # the last is the padding's, and stays empty
        # After a forward pass, the token of its text that each head of each decoding row attended to most.
        self.attended = like.new_zeros(slots, len(heads), dtype=torch.int32)
        # One kernel reads a run of neighbouring heads.
        for (layer, offset), run in groupby(range(len(heads)), lambda at: (heads[at].layer, heads[at].index - at)):
            columns = list(run)
            out = self.attended[:, columns[0] : columns[-1] + 1]
            backbone.watchers[layers[layer]].append(partial(self._watch, offset + columns[0], out))

    def admit(self, slot: int, request: Request) -> None:
        length = len(request.prompt.text_ends) if request.word_times else 0
        self.texts.write(slot, [request.prompt.text_start, length])

    def _watch(self, first_head: int, out: Tensor, q: Tensor, pool: Tensor, paging: Paging) -> None:
        self._ops.locate(q, pool, paging, self.texts.on_device, first_head, out)
