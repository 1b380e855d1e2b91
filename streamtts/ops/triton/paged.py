"""Paged attention on Triton kernels. Tile sizes were chosen on Hopper.

In a large batch, tokens that read the same rows of the pool are gathered into tiles, and a tile reads those rows once.
A prefill chunk's tokens have their whole context in common. Decoding tokens in one voice have the voice in common, and
each reads the rest of its context alone. The tiles are found on the device, so one graph serves any mix of voices.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from streamtts.ops.reference import PAGE, Norm, Ops, Paging
from streamtts.ops.triton.kernels import attention, locate
from streamtts.ops.triton.launch import launch

# The queries of a tile: its tokens, times the heads that share a KV head.
TILE_QUERIES = 64
# The programs that take tiles: as many as an H100 holds at once.
TILE_PROGRAMS = 264
# In tokens times KV heads. FEW gain nothing from tiles, and up to MANY fill the GPU only if their contexts are cut up.
FEW, MANY = 128, 768


class Tiles(NamedTuple):
    reaches: Tensor  # [tokens]: how many of the token's first positions its tile reads; 0 if it is in none
    members: Tensor  # [tiles, size]: tokens, then -1
    used: Tensor  # [1]: how many tiles there are


def plan_tiles(paging: Paging, size: int) -> Tiles:
    table, tokens = paging.table, len(paging.slots)
    tiles = Tiles(table.new_empty(tokens), table.new_full((tokens, size), -1), table.new_zeros(1))
    arguments = (table, paging.slots, paging.positions, paging.shared, tiles.reaches, tiles.members, tiles.used)
    launch(attention.plan_tiles, (tokens,), *arguments, tokens, table.stride(0), size, WINDOW=1024, num_warps=8)
    return tiles


class FusedPagedOps(Ops):
    def store(
        self, qkv: Tensor, norm: Norm | None, rope: Tensor, pool: Tensor, paging: Paging, scales: Tensor | None = None
    ) -> Tensor:
        (tokens, all_heads, dim), kv_heads, table = qkv.shape, pool.shape[2], paging.table
        q = qkv.new_empty(tokens, all_heads - 2 * kv_heads, dim)
        gain, eps = norm or (None, 0.0)
        arguments = (qkv, scales, gain, rope, pool, table, paging.slots, paging.positions, q, eps, table.stride(0))
        launch(attention.store, (tokens, cdiv(all_heads, 8)), *arguments, q.shape[1], kv_heads, dim, BLOCK=8)
        return q

    def attend(self, q: Tensor, pool: Tensor, paging: Paging) -> Tensor:
        """A head's tile, or with few tokens its whole context, is read in `count` parts, which are then joined."""
        (tokens, heads, dim), kv_heads, block = q.shape, pool.shape[2], 128 // q.itemsize
        few = tokens * kv_heads <= FEW
        count, out = 8 if few else 3 if tokens * kv_heads <= MANY else 1, torch.empty_like(q).flatten(1)
        parts, log_sums = q.new_empty(tokens, heads, count, dim), q.new_empty(tokens, heads, count, dtype=torch.float32)
        inputs = (q, pool, paging.table, paging.slots)
        outputs = (parts, log_sums, paging.table.stride(0), count, heads, kv_heads, dim)
        if few:
            in_parts = (*inputs, paging.positions, None, None, *outputs, block)
            launch(attention.attend_alone, (kv_heads, tokens, count), *in_parts, num_stages=2)
            launch(attention.merge, (tokens * heads,), parts, log_sums, out, count, dim, num_warps=1)
            return out
        paging.tiles = reaches, members, used = paging.tiles or plan_tiles(paging, TILE_QUERIES * kv_heads // heads)
        grid = (kv_heads, min(tokens, cdiv(TILE_PROGRAMS, kv_heads * count)), count)
        tiling = (members.shape[1], next_power_of_2(members.shape[1] * heads // kv_heads), block)
        launch(attention.attend_tiles, grid, *inputs, reaches, members, used, *outputs, *tiling, num_stages=3)
        arguments = (*inputs, paging.positions, reaches, out, *outputs, PAGE)
        launch(attention.attend_alone, (kv_heads, tokens), *arguments, num_warps=1, num_stages=3)
        return out

    def locate(self, q: Tensor, pool: Tensor, paging: Paging, texts: Tensor, first_head: int, out: Tensor) -> None:
        (tokens, heads, dim), table = q.shape, paging.table
        tensors = (q, pool, table, paging.slots, paging.positions, texts, out)
        sizes = (first_head, table.stride(0), out.stride(0), heads, pool.shape[2], dim, 64)
        launch(locate.locate, (min(tokens, len(out)), out.shape[1]), *tensors, *sizes)
