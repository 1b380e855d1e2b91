"""The Backbone protocol on SGLang's ModelRunner, KV pools and RadixCache. SGLang's scheduler takes no part."""

from array import array
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from typing import Any

import numpy as np
import torch
from sglang.srt.mem_cache.base_prefix_cache import EvictParams, InsertParams, MatchPrefixParams
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.radix_cache import RadixCache, RadixKey
from sglang.srt.model_executor.forward_batch_info import CaptureHiddenMode, ForwardBatch, ForwardMode
from sglang.srt.model_executor.model_runner import ModelRunner
from torch import Tensor

from streamtts.ops.device import upload
from streamtts.ops.reference import Span


@dataclass
class Lease:
    row: int  # of SGLang's table from a request's positions to places in the pool
    prefix: RadixKey
    lock: Any  # keeps the tree from evicting the part of the prefix that it holds
    cached: int
    length: int
    own: Tensor  # the places to free; any others are the tree's


class SGLangBackbone:
    # SGLang prepares each batch on the host, so no forward pass can be captured in our graphs.
    graph_contexts: Sequence[int] = ()
    graphs_prefill = False

    def __init__(self, runner: ModelRunner) -> None:
        self.runner, self.positions = runner, runner.max_total_num_tokens
        self._table, self._pool = runner.req_to_token_pool, runner.token_to_kv_pool_allocator
        self.tree = RadixCache(CacheInitParams(False, self._table, self._pool, page_size=1))
        self._leases: dict[int, Lease] = {}

    @property
    def positions_used(self) -> int:
        return self.positions - self._pool.available_size() - self.tree.evictable_size()

    def admit(self, slot: int, length: int, prefix_key: bytes, prefix_length: int) -> int | None:
        # The tree is keyed by token ids, which say nothing of a reference's audio. Each voice gets a branch instead.
        prefix = RadixKey(array("q", range(prefix_length)), extra_key=blake2b(prefix_key).hexdigest())
        match = self.tree.match_prefix(MatchPrefixParams(prefix))
        lock, needed = self.tree.lock(match.last_device_node), length - match.device_prefix_len
        with ExitStack() as undo:
            undo.callback(self.tree.unlock, lock)
            if needed > self.positions - self.positions_used or not self._table.available_size():
                return None
            if needed > self._pool.available_size():
                self.tree.evict(EvictParams(needed - self._pool.available_size()))
            undo.callback(self._table.free_rows, rows := self._table.alloc_rows(1))
            undo.callback(self._pool.free, own := self._pool.alloc(needed))
            places = torch.cat([self.tree.path_device_indices(match.last_device_node), own])
            self._table.write((rows[0], slice(length)), places)
            self._leases[slot] = Lease(rows[0], prefix, lock, match.device_prefix_len, length, own.clone())
            undo.pop_all()
        return match.device_prefix_len

    def shrink(self, slot: int, length: int) -> None:
        lease = self._leases[slot]
        kept = len(lease.own) - (lease.length - length)
        self._pool.free(lease.own[kept:])
        lease.own, lease.length = lease.own[:kept], length

    def share_prefix(self, slot: int) -> None:
        lease = self._leases[slot]
        places = self._table.req_to_token[lease.row, : len(lease.prefix)].long()
        inserted = self.tree.insert(InsertParams(lease.prefix, places))
        # If another request has shared this prefix meanwhile, our copy stays ours: a step in flight is reading it.
        taken_from, taken_to = inserted.prefix_len - lease.cached, len(lease.prefix) - lease.cached
        lease.own = torch.cat([lease.own[:taken_from], lease.own[taken_to:]])
        self.tree.unlock(lease.lock)
        lease.lock = self.tree.lock(inserted.last_device_node)

    def release(self, slot: int) -> None:
        lease = self._leases.pop(slot)
        self._pool.free(lease.own)
        self._table.free_rows([lease.row])
        self.tree.unlock(lease.lock)

    def commit(self) -> None:
        """SGLang's pools are written at once."""

    def bind(
        self, slots: Tensor, positions: Tensor, context: int, spans: tuple[Span, ...]
    ) -> Sequence[Callable[[Tensor], Tensor]]:
        return [partial(self._forward, positions.long(), spans)]

    def _forward(self, positions: Tensor, spans: tuple[Span, ...], x: Tensor) -> Tensor:
        """SGLang has one attention for decoding and another for prefill, so a step with both takes two passes."""
        singles = next((index for index, span in enumerate(spans) if span.length > 1), len(spans))
        passes = (ForwardMode.DECODE, slice(singles)), (ForwardMode.EXTEND, slice(singles, None))
        batches = [self._batch(mode, spans[part], positions[part], x[part]) for mode, part in passes if spans[part]]
        return torch.cat([self.runner.forward(batch).logits_output.hidden_states for batch in batches])

    def _batch(self, mode: ForwardMode, spans: Sequence[Span], positions: Tensor, x: Tensor) -> ForwardBatch:
        slots, starts, lengths = np.array(spans).T
        rows, ends = np.array([self._leases[slot].row for slot in slots]), starts + lengths
        batch = ForwardBatch(
            forward_mode=mode,
            batch_size=len(spans),
            input_ids=torch.zeros_like(positions),
            input_embeds=x.clone(),  # SGLang adds its residuals in place
            positions=positions,
            req_pool_indices=upload(rows, x.device),
            seq_lens=upload(ends, x.device),
            seq_lens_cpu=torch.from_numpy(ends),
            seq_lens_sum=int(ends.sum()),
            out_cache_loc=self._table.req_to_token[upload(rows.repeat(lengths), x.device), positions].long(),
            spec_algorithm=self.runner.spec_algorithm,
            capture_hidden_mode=CaptureHiddenMode.NULL,
        )
        if mode is ForwardMode.EXTEND:
            extents = upload(np.array([starts, lengths, lengths.cumsum() - lengths], np.int32), x.device)
            batch.extend_prefix_lens, batch.extend_seq_lens, batch.extend_start_loc = extents
            batch.extend_prefix_lens_cpu, batch.extend_seq_lens_cpu = starts.tolist(), lengths.tolist()
            batch.extend_num_tokens = len(x)
        translator = self.runner.kv_index_translator
        translator.own_plan(batch).bind(batch, translator)
        return batch
