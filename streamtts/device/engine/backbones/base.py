"""What the engine asks of a backbone. No torch, so that the scheduler can use it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from streamtts.ops.reference import Span

# The most padding that a batch may have. Padding tokens are positions 0, 1, ... of the slot after the last real one.
MAX_PADDING = 64


class KVCache(Protocol):
    positions: int

    @property
    def positions_used(self) -> int:
        """Held by requests; idle cached prefixes do not count."""

    def admit(self, slot: int, length: int, prefix_key: bytes, prefix_length: int) -> int | None:
        """Reserves `length` positions, of which the first `prefix_length` are the same for all with this key.

        Returns how many of those are cached already, or None if there is no room now. If it raises, as it may
        for want of memory, it has reserved nothing.
        """

    def shrink(self, slot: int, length: int) -> None:
        """Gives back what the slot has reserved past `length`. No step has used it."""

    def share_prefix(self, slot: int) -> None:
        """The slot's prefix has been computed, so later requests may use it."""

    def release(self, slot: int) -> None:
        """No step that uses the slot is in flight."""


class Backbone(KVCache, Protocol):
    # The contexts, ascending, for which a forward pass can be captured; none if it cannot be.
    graph_contexts: Sequence[int]
    graphs_prefill: bool

    def commit(self) -> None:
        """Gives the device what `admit` has reserved since the last call. It comes before every forward pass."""

    def bind(
        self, slots: Tensor, positions: Tensor, context: int, spans: tuple[Span, ...]
    ) -> Sequence[Callable[[Tensor], Tensor]]:
        """For each of the family's stacks, a function from these tokens' embeddings to their hidden states.

        Decoding tokens come first, then prefill chunks. `spans` says the same as the tensors, but on the host; it
        is empty in a graph, and only then is there padding. Every position is below `context`.
        """
