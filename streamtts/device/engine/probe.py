"""Watches where in its text each decoding request is looking, from inside the backbone's forward pass."""

from functools import partial

import torch
from msgspec import Struct
from torch import Tensor

from streamtts.device.engine.backbones.native import NativeBackbone
from streamtts.device.engine.messages import Request
from streamtts.models.family import Family
from streamtts.ops.device import SlotTable
from streamtts.ops.locate import pick_locate
from streamtts.ops.reference import Paging


class Head(Struct, frozen=True):
    """An attention head. Its layer is counted through all of the family's stacks."""

    layer: int
    index: int


def all_heads(family: Family) -> list[Head]:
    counts = [stack.shape.heads for stack in family.stacks for _ in stack.layers]
    return [Head(layer, index) for layer, count in enumerate(counts) for index in range(count)]


class Probe:
    """`heads` are in order, and those of one layer are neighbours."""

    def __init__(self, family: Family, backbone: NativeBackbone, slots: int, heads: list[Head]) -> None:
        like, layers = family.stacks[0].norm.gain, [layer for stack in family.stacks for layer in stack.layers]
        self._locate = pick_locate(family.stacks[0].ops, like)
        self.texts = SlotTable(slots + 1, 2, like.device)  # the last is the padding's, and stays empty
        # After a forward pass, the token of its text that each head of each decoding row attended to most.
        self.attended = like.new_zeros(slots, len(heads), dtype=torch.int32)
        for layer in {head.layer for head in heads}:
            columns = [column for column, head in enumerate(heads) if head.layer == layer]
            out = self.attended[:, columns[0] : columns[-1] + 1]
            backbone.watchers[layers[layer]] = partial(self._watch, heads[columns[0]].index, out)

    def admit(self, slot: int, request: Request) -> None:
        length = len(request.prompt.text_ends) if request.word_times else 0
        self.texts.write(slot, [request.prompt.text_start, length])

    def _watch(self, first_head: int, out: Tensor, q: Tensor, pool: Tensor, paging: Paging) -> None:
        self._locate(q, pool, paging, self.texts.on_device, first_head, out)
