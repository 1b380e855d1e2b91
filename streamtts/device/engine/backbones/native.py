"""The project's own transformer over a paged KV pool."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from streamtts.device.engine.backbones.base import MAX_PADDING
from streamtts.device.engine.backbones.pages import Pages
from streamtts.models.layers.transformer import Layer, Transformer
from streamtts.ops.device import SlotTable
from streamtts.ops.reference import PAGE, Paging, Span


def position_bytes(stacks: Sequence[Transformer]) -> int:
    """`engine.fp8` leaves the cache as it is: in 8 bits, it takes nano past the tests' bound on error."""
    return sum(2 * s.shape.layers * s.shape.kv_heads * s.shape.head_dim * s.norm.gain.itemsize for s in stacks)


class NativeBackbone:
    """All stacks share one page table, as a position has keys and values in each."""

    def __init__(self, stacks: Sequence[Transformer], context: int, slots: int, positions: int) -> None:
        self._stacks, like = stacks, stacks[0].norm.gain
        self.positions = -(-positions // PAGE) * PAGE
        self._pools = [
            like.new_empty(s.shape.layers, self.positions + MAX_PADDING, 2, s.shape.kv_heads, s.shape.head_dim).unbind()
            for s in stacks
        ]
        self._pages = Pages(self.positions // PAGE)  # after the pools, which fail at once if they are too large
        # For each slot, how many of its positions were cached, and then its pages.
        self._leases = SlotTable(slots + 1, 2 + -(-context // PAGE), like.device)
        self._leases.write(slots, [0, *range(self._pages.count, self._pages.count + MAX_PADDING // PAGE)])
        self._lease_cached, self._lease_pages = self._leases.on_device[:, 0], self._leases.on_device[:, 1:, None]
        # The same as the kernels take it, with a row of the pool for each position.
        self._offsets = torch.arange(PAGE, dtype=torch.int32, device=like.device)
        self._shared = self._offsets.new_zeros(slots + 1)
        self._table_by_page = self._offsets.new_zeros(*self._lease_pages.shape[:2], PAGE)
        self._table = self._table_by_page.flatten(1)
        self.commit()
        # Each is shown its layer's queries, as they attend, and the pool that they attend to.
        self.watchers: dict[Layer, list[Callable[[Tensor, Tensor, Paging], None]]] = defaultdict(list)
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
        self._leases.write(slot, [cached, *pages])
        return cached

    def shrink(self, slot: int, length: int) -> None:
        self._pages.shrink(slot, length)

    def share_prefix(self, slot: int) -> None:
        self._pages.share_prefix(slot)

    def release(self, slot: int) -> None:
        self._pages.release(slot)

    def commit(self) -> None:
        if self._leases.send():
            torch.add(self._offsets, self._lease_pages, alpha=PAGE, out=self._table_by_page)
            self._shared.copy_(self._lease_cached)

    def bind(
        self, slots: Tensor, positions: Tensor, context: int, spans: tuple[Span, ...]
    ) -> Sequence[Callable[[Tensor], Tensor]]:
        paging = Paging(self._table, slots, positions, context, spans, self._shared)

        def attention(
            stack: Transformer, pools: Sequence[Tensor], index: int, qkv: Tensor, scales: Tensor | None = None
        ) -> Tensor:
            q = stack.ops.store(qkv, stack.layers[index].qk_norm, stack.rope, pools[index], paging, scales)
            for watch in self.watchers[stack.layers[index]]:
                watch(q, pools[index], paging)
            return stack.ops.attend(q, pools[index], paging)

        return [partial(s, attention=partial(attention, s, pools)) for s, pools in zip(self._stacks, self._pools)]
