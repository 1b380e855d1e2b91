"""Times the engine's step alone, beside the card's bandwidth, the byte floor and plain PyTorch from the same run."""

import copy
import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from streamtts.config.pipeline import PipelineConfig
from streamtts.device.engine import scheduler
from streamtts.device.engine.backbones.native import position_bytes
from streamtts.device.engine.messages import Request
from streamtts.device.engine.runner import Runner
from streamtts.device.engine.sequence import Sequence as Row
from streamtts.device.startup.loading import build_engine, load_family
from streamtts.link.errors import StartupError
from streamtts.models.layers.transformer import Transformer
from streamtts.models.prompt import Prompt
from streamtts.ops.device import pick_device
from streamtts.ops.graphs import GraphRunner
from streamtts.ops.reference import PAGE, Ops, rotate

REPEATS = 50
# The quickest first. The server does without cuDNN's, but the baseline's shapes never change.
ATTENTIONS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


def main(config: PipelineConfig, batches: Sequence[int], context: int, shared: int, json_path: Path | None) -> None:
    device, slots = pick_device(config.first_device), max(batches)
    family = load_family(config, device)
    if not 2 <= context <= family.lm.context:
        raise StartupError(f"--context must be from 2 to {family.lm.context} for this model")
    if not 0 <= shared <= context - 2:
        raise StartupError(f"--shared must be from 0 to {context - 2}, so that each row has positions of its own")
    shared -= shared % PAGE  # only whole pages are cached
    engine = build_engine(config, family, device, slots, shared + slots * (context - shared + PAGE))
    runner = engine.runner
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    with runner.graphs.active():
        bytes_per_s = _bandwidth(runner.graphs)
        print(f"{config.model} on {card}, which reads {bytes_per_s / 1e9:.0f} GB/s")
        print(f"{context} positions of context, of which {shared} are shared")
        print("batch   step ms   floor ms   plain backbone ms")
        chunk = config.engine.prefill_positions(slots)
        prefill(runner, 0, context, chunk, shared)  # caches the voice
        runner.backbone.release(0)
        sequences = [prefill(runner, slot, context, chunk, shared) for slot in range(slots)]
        rows = []
        for size in batches:
            batch = scheduler.Batch(sequences[:size], [context - 1] * size, [1] * size, size, [1] * size)
            kv_bytes = (shared + size * (context - shared)) * position_bytes(family.lm.stacks)
            row = {
                "batch": size,
                "step_ms": 1e3 * _step_s(runner, batch, engine.lookahead),
                "floor_ms": 1e3 * (_weight_bytes(runner, batch) + kv_bytes) / bytes_per_s,
                "plain_ms": None if config.engine.fp8 else 1e3 * _plain_s(family.lm.stacks, device, size, context),
            }
            plain = "" if row["plain_ms"] is None else f"{row['plain_ms']:.2f}"
            print(f"{size:5} {row['step_ms']:9.2f} {row['floor_ms']:10.2f} {plain:>19}")
            rows.append(row)
    if json_path:
        report = {"model": config.model, "card": card, "bytes_per_s": bytes_per_s, "context": context}
        report |= {"shared": shared, "steps": rows}
        Path(json_path).write_text(json.dumps(report, indent=1))


def prefill(runner: Runner, slot: int, context: int, chunk: int, shared: int = 0) -> Row:
    """Leaves the slot one position short of `context`. The first `shared` are a voice, computed by the first caller."""
    lm, length = runner.lm, context - 1
    prompt = Prompt(tokens=np.random.default_rng(slot).integers(32, size=(length, lm.prompt_columns)))
    cached = runner.backbone.admit(slot, context, b"%d" % shared, shared) or 0
    sequence = Row(Request(id=slot, prompt=prompt, max_steps=1, sampling=lm.sampling), slot, length, cached)
    runner.admit(sequence)
    for start in range(cached, length, chunk):
        steps = [0] if start + chunk >= length else []
        runner.resolve(runner.launch(scheduler.Batch([sequence], [start], [min(chunk, length - start)], 0, steps)))
    runner.backbone.share_prefix(slot)
    return sequence


def _step_s(runner: Runner, batch: scheduler.Batch, lookahead: bool) -> float:
    """The median time between results, on the host's clock, with sampling and copies."""
    flights, times = [runner.launch(batch)] if lookahead else [], []
    for _ in range(REPEATS):
        flights.append(runner.launch(batch))
        runner.resolve(flights.pop(0))
        times.append(time.perf_counter())
    runner.graphs.synchronize()
    return float(np.median(np.diff(times)))


def _weight_bytes(runner: Runner, batch: scheduler.Batch) -> int:
    """Of every matrix, each time that a step multiplies by it."""
    ops, graphs = runner.lm.stacks[0].ops, GraphRunner(runner.graphs.device, 0)
    with (
        torch.compiler.set_stance("force_eager"),
        patch.object(runner, "graphs", graphs),
        patch.object(ops, "project", wraps=ops.project) as project,
        patch.object(ops, "multiply_fp8", wraps=ops.multiply_fp8) as multiply_fp8,
    ):
        runner.resolve(runner.launch(batch))
    matrices = [call.args[1] for call in project.call_args_list + multiply_fp8.call_args_list]
    return sum(matrix.weight.nbytes // (1 if matrix.packed is None else 2) for matrix in matrices)


def _plain_s(stacks: Sequence[Transformer], device: torch.device, size: int, context: int) -> float:
    """The backbone alone in plain PyTorch, in a graph, over a contiguous cache: no paging, head or sampling."""
    total_s, graphs = 0.0, GraphRunner(device, len(stacks))
    with graphs.active(), sdpa_kernel(ATTENTIONS, set_priority=True):
        for stack in stacks:
            forward = _plain_forward(stack, size, context)
            graphs.capture(forward)
            total_s += _median_s(graphs, lambda: graphs.run(forward))  # noqa: B023
    return total_s


def _plain_forward(tuned: Transformer, size: int, context: int) -> Callable[[], Tensor]:
    stack, shape, like = copy.copy(tuned), tuned.shape, tuned.norm.gain
    stack.ops, kv_heads = Ops(), shape.kv_heads
    caches = like.new_empty(shape.layers, 2, size, kv_heads, context, shape.head_dim).normal_()
    x, rope = like.new_empty(size, shape.width).normal_(), stack.rope[context - 1 : context].to(like.dtype)

    def attention(index: int, qkv: Tensor) -> Tensor:
        qk, norm, (k, v) = qkv[:, :-kv_heads], stack.layers[index].qk_norm, caches[index]
        qk = rotate(qk if norm is None else stack.ops.normalize(qk, norm), rope)
        k[:, :, -1], v[:, :, -1] = qk[:, -kv_heads:], qkv[:, -kv_heads:]
        return F.scaled_dot_product_attention(qk[:, :-kv_heads].unflatten(1, (kv_heads, -1)), k, v).reshape(size, -1)

    return lambda: stack(x, attention)


def _bandwidth(graphs: GraphRunner) -> float:
    data = torch.rand(1 << (27 if graphs.device.type == "cpu" else 30), device=graphs.device)
    return data.nbytes / _median_s(graphs, data.sum)


def _median_s(graphs: GraphRunner, work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        graphs.synchronize()
        started_s = time.perf_counter()
        for _ in range(REPEATS // 5):
            work()
        graphs.synchronize()
        times.append((time.perf_counter() - started_s) / (REPEATS // 5))
    return statistics.median(times)
