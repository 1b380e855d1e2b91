"""Owns the engine's tensors and graphs. `launch` enqueues a step without waiting; `resolve` collects it.

A step has two halves, each a function of tensors with its own graphs. `_forward` takes a flat batch of tokens,
decoding and prefilling alike, through the backbone. `_step` turns each row's last hidden state into a frame, and
leaves the next input on the device, so the following step can be launched before the host has seen this one.

Every torch call gives up the GIL, and so does NumPy on all but small arrays. Getting it back from the vocoder or the
link takes far longer than the call, so a step makes few, and an admission only writes to host memory.
"""

import time
from dataclasses import dataclass
from itertools import accumulate, cycle
from operator import add
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from streamtts.device.engine.backbones.base import MAX_PADDING, Backbone
from streamtts.device.engine.probe import Probe
from streamtts.device.engine.prompts import Prompts
from streamtts.device.engine.randomness import fill_uniform
from streamtts.device.engine.scheduler import Batch
from streamtts.device.engine.sequence import Sequence
from streamtts.device.engine.transfers import OUTPUT_SCALARS, ROW_SCALARS, OutputFields, RowFields, TokenFields
from streamtts.models.family import Family, Rows, Step
from streamtts.models.prompt import IN_PROMPT, NO_TEXT
from streamtts.ops.device import Fence, HostBuffer
from streamtts.ops.graphs import GraphRunner, bucket
from streamtts.ops.reference import GREEDY_BELOW, Span


def batch_buckets(largest: int) -> list[int]:
    sizes = [1, 2, 4, 8, 16, 24, 32, 48, 64, 80, 96, 112, *range(128, 384, 32), *range(384, largest, MAX_PADDING)]
    return [size for size in sizes if size < largest] + [largest]


class Buffers(NamedTuple):
    prompts: HostBuffer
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
    drawn: np.ndarray | None  # see `describe_draws`
    attended: np.ndarray  # [rows, heads]: see `Probe`


class Runner:
    def __init__(
        self,
        family: Family,
        backbone: Backbone,
        graphs: GraphRunner,
        slots: int,
        max_rows: int,
        prefill_chunk: int,
        probe: Probe | None = None,
    ) -> None:
        self.lm, self._codec, self.backbone, self.graphs = family.lm, family.codec, backbone, graphs
        self._slots, self._probe = slots, probe
        like, device = self.lm.stacks[0].norm.gain, graphs.device
        most_tokens = max_rows + prefill_chunk
        self.row_buckets = batch_buckets(max_rows) if graphs.enabled else []
        graphed_tokens = most_tokens if backbone.graphs_prefill else max_rows
        self.token_buckets = batch_buckets(graphed_tokens) if graphs.enabled else []
        # Each slot's next input, then scratch slots for padding rows, then this step's prefill chunks.
        self._staging = slots + MAX_PADDING
        self._inputs = like.new_zeros(self._staging + prefill_chunk, self.lm.input_width)
        self._hidden = like.new_zeros(most_tokens, self.lm.hidden_width)
        self._state = like.new_zeros(self._staging, self.lm.state_width, dtype=torch.int64)
        self._prompts = Prompts(self.lm, graphs, self._inputs[self._staging :])
        self._attended = probe.attended if probe else like.new_zeros(slots, 0, dtype=torch.int32)
        # For each slot, the row fields that stay the same from step to step.
        self._settings = np.zeros((ROW_SCALARS, self._staging), np.float32)
        settings = RowFields.of(self._settings)
        settings.slot[:], settings.temperature[:], settings.top_p[:] = np.arange(self._staging), 1, 1
        self._random_keys = np.zeros(self._staging, np.uint64)
        self._wants_logprobs = np.zeros(slots, bool)
        # Two sets take turns: the host fills or reads one while the device may still be using the other.
        dtypes = (torch.int64, torch.int32, torch.float32, torch.float32, torch.float32)
        self._buffers = cycle([Buffers(*(HostBuffer(device, dtype) for dtype in dtypes)) for _ in range(2)])

    def capture(self) -> None:
        """Largest first, so that the smaller graphs fit in the pool's memory."""
        for size in reversed(self.row_buckets):
            rows = np.empty((ROW_SCALARS + self.lm.draws, size), np.float32)
            self._fill_rows(rows, np.arange(size), [0] * size, [1] * size)
            self.graphs.capture(self._step, torch.from_numpy(rows))
        for context in self.backbone.graph_contexts:
            for size in reversed(self.token_buckets):
                tokens = np.empty((len(TokenFields._fields), size), np.int32)
                self._pad_tokens(tokens)
                self.graphs.capture(self._forward, torch.from_numpy(tokens), context, ())
        self._prompts.capture()

    def admit(self, sequence: Sequence) -> None:
        """Also called again whenever the request's text has grown."""
        request, slot, settings = sequence.request, sequence.slot, RowFields.of(self._settings)
        sampling, prompt = request.sampling, request.prompt
        settings.temperature[slot], settings.top_p[slot] = sampling.temperature, sampling.top_p
        settings.top_k[slot], settings.fixed_length[slot] = min(sampling.top_k or 0, 1 << 24), request.fixed_length
        settings.text_steps[slot] = np.inf if prompt.layout == "growing" else len(prompt.live_ids)
        self._random_keys[slot], self._wants_logprobs[slot] = request.random_key, request.logprobs
        if self._probe:
            self._probe.admit(slot, request)

    def launch(self, batch: Batch) -> Flight:
        launched_at_s, buffers = time.monotonic(), next(self._buffers)
        slots = np.array([sequence.slot for sequence in batch.sequences], np.intp)
        self.backbone.commit()
        if self._probe:
            self._probe.texts.send()
        self._prompts.stage(batch, buffers.prompts)
        self._launch_forward(batch, slots, buffers.tokens)
        count, output, drawn = len(batch.steps), np.empty((0, OUTPUT_SCALARS), np.float32), None
        if count:
            rows, host_rows = buffers.rows.view(ROW_SCALARS + self.lm.draws, bucket(count, self.row_buckets))
            self._fill_rows(host_rows, slots[:count], batch.steps, batch.lengths[:count])
            packed, step = self.graphs.run(self._step, rows)
            output = buffers.output.download(packed)[:count]
            if self._wants_logprobs[slots].any():
                drawn = buffers.drawn.download(describe_draws(step))
        return Flight(batch, launched_at_s, Fence(self.graphs.device), output, drawn)

    def resolve(self, flight: Flight) -> Result:
        flight.fence.wait()
        output = OutputFields.of(flight.output, self._attended.shape[1])
        valid, done = output.valid.astype(bool).tolist(), output.done.astype(bool).tolist()
        frames = output.frame.astype(np.float32 if self._codec.frame_dtype.is_floating_point else np.int64)
        attended = output.attended.astype(np.intp)
        attended[flight.batch.decoding :] = 0  # the step that ends a prefill is not probed
        return Result(valid, done, frames.reshape(-1, *self._codec.frame_shape), flight.drawn, attended)

    def _launch_forward(self, batch: Batch, slots: np.ndarray, buffer: HostBuffer) -> None:
        decoding, count, context = batch.decoding, sum(batch.lengths), max(map(add, batch.starts, batch.lengths))
        graphed = (
            bool(self.token_buckets)
            and context <= max(self.backbone.graph_contexts, default=0)
            and (self.backbone.graphs_prefill or count == len(slots))
        )
        size = bucket(count, self.token_buckets) if graphed else count
        tokens, host_tokens = buffer.view(len(TokenFields._fields), size)
        fields = TokenFields(*host_tokens)
        fields.slot[:decoding] = fields.source[:decoding] = slots[:decoding]
        fields.position[:decoding] = batch.starts[:decoding]
        fields.text[:decoding], fields.text[decoding:count] = NO_TEXT, IN_PROMPT
        for row, text_id in batch.texts.items():
            fields.text[row] = text_id
        at = decoding
        for sequence, start, length in batch.chunks:
            fields.slot[at : at + length] = sequence.slot
            fields.position[at : at + length] = range(start, start + length)
            at += length
        fields.source[decoding:count] = range(self._staging, self._staging + count - decoding)
        if graphed:
            self._pad_tokens(host_tokens[:, count:])
            self.graphs.run(self._forward, tokens, bucket(context, list(self.backbone.graph_contexts)), ())
        else:
            spans = tuple(map(Span, slots.tolist(), batch.starts, batch.lengths))
            self.graphs.run(self._forward, tokens, context, spans)

    def _pad_tokens(self, tokens: np.ndarray) -> None:
        """Padding tokens write to the backbone's scratch slot, which follows the real ones."""
        fields = TokenFields(*tokens)
        fields.slot[:], fields.source[:], fields.text[:] = self._slots, 0, IN_PROMPT
        fields.position[:] = [index % MAX_PADDING for index in range(tokens.shape[1])]

    def _fill_rows(self, rows: np.ndarray, slots: np.ndarray, steps: list[int], lengths: list[int]) -> None:
        count = len(slots)
        # Padding rows own scratch slots, so no index repeats in a scatter.
        slots = np.append(slots, np.array(range(self._slots, self._slots + rows.shape[1] - count), np.intp))
        self._settings.take(slots, 1, out=rows[:ROW_SCALARS], mode="clip")  # in any other mode it copies twice
        fields = RowFields.of(rows)
        fields.step[:count], fields.token[:count] = steps, list(accumulate(lengths, initial=-1))[1:]
        fill_uniform(self._random_keys[slots], fields.step, fields.uniform)

    def _forward(self, tokens: Tensor, context: int, spans: tuple[Span, ...]) -> None:
        fields = TokenFields(*tokens)
        stacks = self.backbone.bind(fields.slot, fields.position, context, spans)
        inputs = self._inputs.index_select(0, fields.source)
        self._hidden[: len(inputs)] = self.lm.forward(inputs, fields.text, stacks)

    def _step(self, rows: Tensor) -> tuple[Tensor, Step]:
        fields = RowFields.of(rows)
        slots, steps = fields.slot.long(), fields.step.long()
        state = self._state.index_select(0, slots) * steps.clamp_max(1)[:, None]
        step = self.lm.step(
            self._hidden.index_select(0, fields.token.long()),
            Rows(steps, state, fields.uniform.T, fields.temperature, fields.top_k, fields.top_p, fields.text_steps),
        )
        self._inputs.index_copy_(0, slots, step.next_input)
        self._state.index_copy_(0, slots, step.state)
        ignored = step.done.logical_and(fields.fixed_length)
        output = OutputFields(
            valid=step.valid | (ignored & (steps >= self.lm.delay_steps)),
            done=step.done ^ ignored,
            attended=self._attended[: len(slots)],
            frame=step.frame.flatten(1).float(),
        )
        temperatures = step.temperatures or [fields.temperature] * len(step.draws)
        return torch.column_stack(output), step._replace(temperatures=temperatures)


def describe_draws(step: Step) -> Tensor:
    """Float32 [3, rows, codes]: the codes, their log-probabilities, and whether they were forced.

    The probabilities are after temperature and before any filter. This runs outside the graph, when someone asks.
    """
    scores = []
    for (logits, codes), temperature in zip(step.draws, step.temperatures):
        tempered = logits / torch.where(temperature > GREEDY_BELOW, temperature, 1)[:, None, None]
        scores.append(tempered.log_softmax(-1).gather(-1, codes[..., None])[..., 0])
    codes = torch.cat([codes for _, codes in step.draws], 1).float()
    return torch.stack([codes, torch.cat(scores, 1), torch.zeros_like(codes) if step.forced is None else step.forced])
