"""The project's own transformer over a paged KV pool."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from streamtts.accel.device import upload
from streamtts.accel.plain import Paging, Scaled, Span
from streamtts.backbones.base import MAX_PADDING
from streamtts.backbones.pages import PAGE, Pages
from streamtts.layers.transformer import Layer, Transformer


def position_bytes(stacks: Sequence[Transformer]) -> int:
    return sum(2 * s.shape.layers * s.shape.kv_heads * s.shape.head_dim * s.norm.gain.itemsize for s in stacks)


class NativeBackbone:
    """All stacks share one page table, as a position has keys and values in each."""

    def __init__(self, stacks: Sequence[Transformer], context: int, slots: int, positions: int) -> None:
        self._stacks, like = stacks, stacks[0].norm.gain
        self._pages = Pages(-(-positions // PAGE))
        self.positions = self._pages.count * PAGE
        self._pools = [
            like.new_empty(s.shape.layers, self.positions + MAX_PADDING, 2, s.shape.kv_heads, s.shape.head_dim).unbind()
            for s in stacks
        ]
        self._table = like.new_zeros(slots + 1, context + PAGE, dtype=torch.int32)
        self._table[slots, :MAX_PADDING] = torch.arange(self.positions, self.positions + MAX_PADDING)
        self._shared = like.new_zeros(slots + 1, dtype=torch.int32)
        # Each is shown its layer's queries, as they attend, and the pool that they attend to.
        self.watchers: dict[Layer, Callable[[Tensor, Tensor, Paging], None]] = {}
        self.graphs_prefill = stacks[0].ops.ragged
        # Plain attention reads its whole context for every row, so it gets a ladder of them.
        ladder = [] if self.graphs_prefill else [size for size in (256, 512, 1024) if size < context]
        self.graph_contexts: Sequence[int] = [*ladder, context] if len(ladder) < 3 else ladder

    @property
    def positions_used(self) -> int:
        return self._pages.used * PAGE

    def admit(self, slot: int, length: int, prefix_key: bytes, prefix_length: int) -> int | None:
        reserved = self._pages.reserve(slot, length, prefix_key, prefix_length)
        if reserved is None:
            return None
        pages, cached = reserved
        try:
            rows = (np.array(pages, np.int32)[:, None] * PAGE + np.arange(PAGE, dtype=np.int32)).ravel()
            self._table[slot, : len(rows)] = upload(rows, self._table.device)
            self._shared[slot].fill_(cached)
        except Exception:
            self._pages.release(slot)
            raise
        return cached

    def share_prefix(self, slot: int) -> None:
        self._pages.share_prefix(slot)

    def release(self, slot: int) -> None:
        self._pages.release(slot)

    def bind(
        self, slots: Tensor, positions: Tensor, context: int, spans: tuple[Span, ...]
    ) -> Sequence[Callable[[Tensor], Tensor]]:
        paging = Paging(self._table, slots, positions, context, spans, self._shared)

        def attention(
            stack: Transformer, pools: Sequence[Tensor], index: int, qkv: Tensor, scales: Tensor | None = None
        ) -> Tensor | Scaled:
            q = stack.ops.store(qkv, stack.layers[index].qk_norm, stack.rope, pools[index], paging, scales)
            if watch := self.watchers.get(stack.layers[index]):
                watch(q, pools[index], paging)
            return (stack.ops.attend if scales is None else stack.ops.attend_fp8)(q, pools[index], paging)

        return [partial(s, attention=partial(attention, s, pools)) for s, pools in zip(self._stacks, self._pools)]
