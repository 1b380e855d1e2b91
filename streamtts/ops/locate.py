"""Finds the token of its text that a query attends to most: in PyTorch here, with a twin for each kind of kernel."""

from collections.abc import Callable

import torch
from torch import Tensor

from streamtts.ops.reference import Ops, Paging

Locate = Callable[[Tensor, Tensor, Paging, Tensor, int, Tensor], None]


def locate(q: Tensor, pool: Tensor, paging: Paging, texts: Tensor, first_head: int, out: Tensor) -> None:
    """Fills int32 `out` [tokens, heads], for the first tokens of q and its heads from `first_head` on.

    `texts` is int32 [slots, 2]: the position and the length of each slot's text. Results count from that position,
    and mean nothing until the whole text is in the pool. An empty text gives 0.
    """
    tokens, heads = min(len(q), len(out)), out.shape[1]
    slots, device = paging.slots[:tokens], q.device
    start, length = texts[slots, :, None, None].unbind(1)
    kv_heads = torch.arange(first_head, first_head + heads, device=device) // (q.shape[1] // pool.shape[2])
    keys = pool[paging.table[slots, None, : paging.context], 0, kv_heads[:, None]]
    scores = (keys @ q[:tokens, first_head : first_head + heads, :, None])[..., 0]
    places = torch.arange(paging.context, device=device) - start
    best = scores.masked_fill((places < 0) | (places >= length), -torch.inf).argmax(2)
    out[:tokens] = (best - start[:, 0]).clamp_min(0)


def pick_locate(ops: Ops, like: Tensor) -> Locate:
    """Of the same kind as `ops`. Each kind is imported only where it is used, as that compiles or needs Triton."""
    if ops.ragged:
        from streamtts.ops.triton.kernels.locate import launch_locate

        return launch_locate
    if type(ops) is not Ops and like.dtype == torch.float32:
        from streamtts.ops.cpu.locate import run_locate

        return run_locate
    return locate
