"""Owns the engine's tensors and graphs. `launch` enqueues a step without waiting; `resolve` collects it.

A step has two halves, each a function of tensors with its own graphs. `_forward` takes a flat batch of tokens,
decoding and prefilling alike, through the backbone. `_step` turns each row's last hidden state into a frame, and
leaves the next input on the device, so the following step can be launched before the host has seen this one.
"""

import time
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamtts.accel.device import Fence, HostBuffer
from streamtts.accel.graphs import GraphRunner, bucket
from streamtts.accel.plain import GREEDY_BELOW, Span
from streamtts.backbones.base import MAX_PADDING, Backbone
from streamtts.engine.randomness import uniform
from streamtts.engine.scheduler import Batch, Sequence
from streamtts.models.family import Family, Rows

# Above the uniform draws, the rows tensor has: slot, step, token, temperature, top-k, top-p, fixed length.
ROW_FIELDS = 7


def batch_buckets(largest: int) -> list[int]:
    sizes = [1, 2, 4, 8, 16, 24, 32, 48, 64, 80, 96, 112, *range(128, 384, 32), *range(384, largest, MAX_PADDING)]
    return [size for size in sizes if size < largest] + [largest]


class Buffers(NamedTuple):
    tokens: HostBuffer
    rows: HostBuffer
    output: HostBuffer
    drawn: HostBuffer


@dataclass
class Flight:
    batch: Batch
    launched_at_s: float
    fence: Fence
    output: np.ndarray
    drawn: np.ndarray | None


class Result(NamedTuple):
    valid: list[bool]
    done: list[bool]
    frames: np.ndarray
    drawn: np.ndarray | None  # [2, rows, codes]: the codes, then their log-probabilities


class Runner:
    def __init__(self, family: Family, backbone: Backbone, graphs: GraphRunner, slots: int, prefill_chunk: int) -> None:
        self.family, self.backbone, self.graphs, self._slots = family, backbone, graphs, slots
        like, device = family.stacks[0].norm.gain, graphs.device
        most_tokens = slots + prefill_chunk
        self.row_buckets = batch_buckets(slots) if graphs.enabled else []
        self.token_buckets = batch_buckets(most_tokens if backbone.graphs_prefill else slots) if graphs.enabled else []
        # Each slot's next input, then scratch slots for padding rows, then this step's prefill chunks.
        self._staging = slots + MAX_PADDING
        self._inputs = like.new_zeros(self._staging + prefill_chunk, family.input_width)
        self._hidden = like.new_zeros(most_tokens, family.hidden_width)
        self._state = like.new_zeros(self._staging, family.state_width, dtype=torch.int64)
        self._prompts: dict[int, tuple[int, Tensor]] = {}
        self._settings = np.ones((4, self._staging), np.float32)
        self._random_keys = np.zeros(self._staging, np.uint64)
        # Two sets take turns: the host fills or reads one while the device may still be using the other.
        dtypes = (torch.int32, torch.float32, torch.float32, torch.float32)
        self._buffers = cycle([Buffers(*(HostBuffer(device, dtype) for dtype in dtypes)) for _ in range(2)])

    def capture(self) -> None:
        """Largest first, so that the smaller graphs fit in the pool's memory."""
        for size in reversed(self.row_buckets):
            rows = torch.full((ROW_FIELDS + self.family.draws, size), 0.5)
            rows[0], rows[1:3] = torch.arange(size), 0
            self.graphs.capture(self._step, rows)
        for context in self.backbone.graph_contexts:
            for size in reversed(self.token_buckets):
                tokens = torch.zeros(3, size, dtype=torch.int32)
                tokens[0], tokens[1] = self._slots, torch.arange(size) % MAX_PADDING
                self.graphs.capture(self._forward, tokens, context, ())

    def admit(self, sequence: Sequence) -> None:
        request, slot = sequence.request, sequence.slot
        self._prompts[slot] = sequence.fed, self.family.embed(request.prompt, sequence.fed)
        self._settings[:, slot] = request.temperature, min(request.top_k, 1 << 24), request.top_p, request.fixed_length
        self._random_keys[slot] = request.random_key

    def launch(self, batch: Batch) -> Flight:
        launched_at_s, buffers = time.monotonic(), next(self._buffers)
        slots, lengths = np.array([sequence.slot for sequence in batch.sequences]), np.array(batch.lengths)
        self._launch_forward(batch, slots, buffers.tokens)
        count, output, drawn = len(batch.steps), np.empty((0, 2), np.float32), None
        if count:
            rows, host_rows = buffers.rows.view(ROW_FIELDS + self.family.draws, bucket(count, self.row_buckets))
            self._fill_rows(host_rows, slots[:count], np.array(batch.steps), lengths.cumsum()[:count] - 1)
            packed, draws, temperature = self.graphs.run(self._step, rows)
            output = buffers.output.download(packed)[:count]
            if any(sequence.request.logprobs for sequence in batch.sequences):
                drawn = buffers.drawn.download(log_probabilities(draws, temperature))
        return Flight(batch, launched_at_s, Fence(self.graphs.device), output, drawn)

    def resolve(self, flight: Flight) -> Result:
        flight.fence.wait()
        valid, done = flight.output[:, :2].astype(bool).T.tolist()
        frames = flight.output[:, 2:].astype(np.float32 if self.family.frame_dtype.is_floating_point else np.int64)
        return Result(valid, done, frames.reshape(-1, *self.family.frame_shape), flight.drawn)

    def _launch_forward(self, batch: Batch, slots: np.ndarray, buffer: HostBuffer) -> None:
        decoding, count = batch.decoding, sum(batch.lengths)
        context = max(map(int.__add__, batch.starts, batch.lengths))
        graphed = (
            bool(self.token_buckets)
            and context <= max(self.backbone.graph_contexts, default=0)
            and (self.backbone.graphs_prefill or count == len(slots))
        )
        size = bucket(count, self.token_buckets) if graphed else count
        tokens, (token_slots, positions, sources) = buffer.view(3, size)
        token_slots[:decoding] = sources[:decoding] = slots[:decoding]
        positions[:decoding] = batch.starts[:decoding]
        at, chunks = decoding, []
        for sequence, start, length in zip(*(x[decoding:] for x in (batch.sequences, batch.starts, batch.lengths))):
            first, embedded = self._prompts[sequence.slot]
            chunks.append(embedded[start - first : start - first + length])
            if start + length == sequence.prompt_length:
                del self._prompts[sequence.slot]
            token_slots[at : at + length], positions[at : at + length] = sequence.slot, np.arange(start, start + length)
            at += length
        if chunks:
            sources[decoding:count] = np.arange(self._staging, self._staging + count - decoding)
            torch.cat(chunks, out=self._inputs[self._staging : self._staging + count - decoding])
        if graphed:
            token_slots[count:], positions[count:], sources[count:] = self._slots, np.arange(size - count), 0
            self.graphs.run(self._forward, tokens, bucket(context, list(self.backbone.graph_contexts)), ())
        else:
            spans = tuple(map(Span, slots.tolist(), batch.starts, batch.lengths))
            self.graphs.run(self._forward, tokens, context, spans)

    def _fill_rows(self, rows: np.ndarray, slots: np.ndarray, steps: np.ndarray, tokens: np.ndarray) -> None:
        count = len(slots)
        # Padding rows own scratch slots, so no index repeats in a scatter.
        slots = np.concatenate([slots, self._slots + np.arange(rows.shape[1] - count)])
        rows[0], rows[1:3, :count], rows[1:3, count:] = slots, (steps, tokens), 0
        rows[3:ROW_FIELDS] = self._settings[:, slots]
        rows[ROW_FIELDS:] = uniform(self._random_keys[slots], rows[1], self.family.draws)

    def _forward(self, tokens: Tensor, context: int, spans: tuple[Span, ...]) -> None:
        slots, positions, sources = tokens
        stacks = self.backbone.bind(slots, positions, context, spans)
        self._hidden[: len(slots)] = self.family.forward(self._inputs.index_select(0, sources), stacks)

    def _step(self, rows: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]], Tensor]:
        slots, steps, tokens = rows[:3].long()
        temperature, top_k, top_p, fixed_length = rows[3:ROW_FIELDS]
        state = self._state.index_select(0, slots) * steps.clamp_max(1)[:, None]
        step = self.family.step(
            self._hidden.index_select(0, tokens), Rows(steps, state, rows[ROW_FIELDS:].T, temperature, top_k, top_p)
        )
        self._inputs.index_copy_(0, slots, step.next_input)
        self._state.index_copy_(0, slots, step.state)
        ignored = step.done.logical_and(fixed_length)
        flags = torch.stack([step.valid | (ignored & (steps >= self.family.delay_steps)), step.done ^ ignored], 1)
        return torch.cat([flags.float(), step.frame.flatten(1).float()], 1), list(step.draws), temperature


def log_probabilities(draws: list[tuple[Tensor, Tensor]], temperature: Tensor) -> Tensor:
    """Of the tempered distribution before any filter. It runs outside the graph, and only when someone asks."""
    temperature = torch.where(temperature > GREEDY_BELOW, temperature, 1)[:, None, None]
    scores = [(logits / temperature).log_softmax(-1).gather(-1, codes[..., None])[..., 0] for logits, codes in draws]
    return torch.stack([torch.cat([codes for _, codes in draws], 1).float(), torch.cat(scores, 1)])
