"""Start-up, in order: load the model, compile, size the KV pool from what is left, capture graphs."""

import dataclasses
import gc
import logging
from collections.abc import Sequence

import torch
from msgspec.structs import replace

from streamtts.config.pipeline import PipelineConfig
from streamtts.device.encoder.actor import Encoder
from streamtts.device.engine.actor import Engine
from streamtts.device.engine.backbones import sglang
from streamtts.device.engine.backbones.base import Backbone
from streamtts.device.engine.backbones.native import NativeBackbone, position_bytes
from streamtts.device.engine.probe import Head, Probe
from streamtts.device.engine.runner import Runner
from streamtts.device.engine.scheduler import Scheduler
from streamtts.device.pipeline import Pipeline
from streamtts.device.startup.heads import choose_head
from streamtts.device.startup.placement import GB, Placement, is_small, place
from streamtts.device.vocoder.actor import Vocoder
from streamtts.device.vocoder.decoder import MAX_ROWS, StreamDecoder
from streamtts.device.vocoder.policy import ChunkPolicy
from streamtts.device.vocoder.rescue import Rescue
from streamtts.link.errors import StartupError
from streamtts.models import registry
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.family import Family
from streamtts.ops.compile import compile_targets
from streamtts.ops.device import is_out_of_memory, pick_device, runtime
from streamtts.ops.diagnosis import KernelError, triton_fault
from streamtts.ops.graphs import GraphRunner

log = logging.getLogger(__name__)

# Outside PyTorch's allocator: the driver's context, kernels and graphs.
DRIVER_BYTES = int(1.5 * GB)
# Left free for the graphs' activations and for encoding a reference. A small card halves what is over the least.
WORKING_BYTES, LEAST_WORKING_BYTES = 4 * GB, 1 * GB
CPU_KV_BYTES = 4 * GB
# For segments that sit out. Seats follow the slots, and with 2,048 of those, Qwen3-TTS had gaps on a full H100.
MOST_SPARE_SLOTS = 512


def load_pipeline(config: PipelineConfig) -> Pipeline:
    """Blocks while the model loads."""
    device = pick_device(config.first_device, cpu_will_do=is_small(config))
    try:
        return _load_on(config, device)
    except KernelError as error:
        log.warning("Running plain PyTorch kernels, which are several times slower, as %s", triton_fault(error))
    gc.collect()  # the first try's weights and graphs
    return _load_on(replace(config, kernels=False), device)


def _load_on(config: PipelineConfig, device: torch.device) -> Pipeline:
    if config.backbone == "sglang":
        sglang.check(registry.sketch(config)[0].lm.stacks, device, config.engine.fp8)
    try:
        budget_bytes = _limit_memory(config, device)
        placement = place(config, device)
        checkpoint = _placed_checkpoint(config, placement)
        family = _build_family(config, checkpoint)
        heads = _text_heads(config, family, device)
        max_rows, slots = _rows_and_slots(config, device, budget_bytes, family.lm.full_batch)
        vocoder = _build_vocoder(config, family, checkpoint, max_rows, slots)
        encoder = Encoder(family, _graph_runner(config, device))
        positions = _kv_positions(config, family, device, slots, budget_bytes)
        engine = build_engine(config, family, device, slots, positions, heads, max_rows)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise StartupError(
            f"too little memory on {device} for {config.model}: free some, or lower engine.max_batch or "
            "engine.kv_positions"
        ) from error
    commit, adapter = checkpoint.commit, checkpoint.adapter
    origin = (
        f"{commit and f', commit {commit}'}{f', the adapter in {config.adapter or config.model}' if adapter else ''}"
    )
    return Pipeline(config, family, engine, vocoder, encoder, f"{placement}{origin}", commit)


def load_family(config: PipelineConfig, device: torch.device) -> Family:
    return _build_family(config, _placed_checkpoint(config, place(config, device)))


def _placed_checkpoint(config: PipelineConfig, placement: Placement) -> Checkpoint:
    checkpoint = registry.find_tuned(config)
    checkpoint.device, checkpoint.ops, checkpoint.fp8 = placement.device, placement.ops, placement.fp8
    checkpoint.dtype, checkpoint.codec_dtype = placement.dtype, placement.codec_dtype
    checkpoint.server_config = config
    return checkpoint


def _build_family(config: PipelineConfig, checkpoint: Checkpoint) -> Family:
    family = registry.build(checkpoint)
    if config.compile_level == "partial":
        compile_targets(family.lm, family.lm.compile_targets)
    return family


def build_engine(
    config: PipelineConfig,
    family: Family,
    device: torch.device,
    slots: int,
    positions: int,
    heads: Sequence[Head] = (),
    max_rows: int | None = None,
) -> Engine:
    build = sglang.build if config.backbone == "sglang" else NativeBackbone
    backbone: Backbone = build(family.lm.stacks, family.lm.context, slots, positions)
    max_rows = max_rows or slots
    graphs, chunk = _graph_runner(config, device), config.engine.prefill_positions(max_rows)
    probe = Probe(family.lm, backbone, slots, list(heads)) if heads and isinstance(backbone, NativeBackbone) else None
    runner = Runner(family, backbone, graphs, slots, max_rows, chunk, probe)
    with graphs.active():
        runner.capture()
    lookahead = device.type != "cpu" if config.engine.lookahead is None else config.engine.lookahead
    return Engine(Scheduler(backbone, slots, chunk, config.engine.prefix_cache, max_rows=max_rows), runner, lookahead)


def _text_heads(config: PipelineConfig, family: Family, device: torch.device) -> list[Head]:
    """The attention heads that give word times, for whole text and then for live text. `family.info` promises them."""
    if config.word_times == "estimated" or config.backbone == "sglang":  # SGLang does not show its heads
        return []
    takes_live_text = family.info.live_text and config.live_text != "never"
    if config.random_weights:  # what they give is not used, but a benchmark must pay for it
        return [Head(0, 0), Head(1, 0)] if takes_live_text else [Head(0, 0)]
    if whole := choose_head(family, device):
        family.info = replace(family.info, word_times="attention")
    if live := takes_live_text and choose_head(family, device, live=True):
        family.info = replace(family.info, live_text="attention")
    return [head for head in (whole, live) if head]


def _build_vocoder(config: PipelineConfig, family: Family, checkpoint: Checkpoint, rows: int, slots: int) -> Vocoder:
    # Listeners wait for its work, and the engine runs a step ahead.
    graphs = _graph_runner(config, checkpoint.device, urgent=True)
    # A stream outlives its engine slot until its last chunk is decoded.
    decoder = StreamDecoder(family.codec, graphs, slots + min(slots, MAX_ROWS))
    rate, hop = family.info.sample_rate, family.codec.samples_per_frame
    policy = ChunkPolicy(config.vocoder, rate, hop, decoder.lag_samples, engine_rows=rows)
    with decoder.graphs.active():
        decoder.capture(policy.max_frames)
    vocoder = Vocoder(decoder, policy, family.lm.stacks[0].ops.ragged, config.trims_silence)
    if checkpoint.codec_dtype == torch.float16:
        wide = dataclasses.replace(checkpoint, codec_dtype=torch.float32, adapter=None, opened={})
        vocoder.rescue = Rescue(lambda: family.load_codec(wide), graphs, policy.max_frames)
    return vocoder


def _graph_runner(config: PipelineConfig, device: torch.device, *, urgent: bool = False) -> GraphRunner:
    return GraphRunner(device, config.max_graphs if config.graphs else 0, urgent=urgent)


def _limit_memory(config: PipelineConfig, device: torch.device) -> int:
    if (api := runtime(device)) is None:
        return 0
    api.set_device(device)
    free, total = api.mem_get_info(device)
    if config.memory_gb is None:
        return int(0.9 * free) + api.memory_reserved(device) - DRIVER_BYTES
    budget = max(0, min(int(config.memory_gb * GB), free) - DRIVER_BYTES)
    api.set_per_process_memory_fraction(budget / total, device)
    return budget


def _rows_and_slots(
    config: PipelineConfig, device: torch.device, budget_bytes: int, full_batch: int
) -> tuple[int, int]:
    """Each slot keeps vocoder state, which on a small card would crowd out the KV pool. So it has none to spare."""
    is_large = budget_bytes + DRIVER_BYTES >= 40 * GB
    rows = config.engine.max_batch or (16 if device.type == "cpu" else full_batch if is_large else 256)
    return rows, rows + min(rows, MOST_SPARE_SLOTS) if is_large else rows


def _kv_positions(config: PipelineConfig, family: Family, device: torch.device, slots: int, budget_bytes: int) -> int:
    if config.engine.kv_positions:
        return config.engine.kv_positions
    pool_bytes, each = CPU_KV_BYTES, position_bytes(family.lm.stacks)
    if api := runtime(device):
        api.empty_cache()
        left_bytes = budget_bytes - api.memory_reserved(device)
        if (short_bytes := family.lm.context * each + LEAST_WORKING_BYTES - left_bytes) > 0:
            raise StartupError(
                f"too little memory on {device} for {config.model}: it needs {short_bytes / GB:.1f} GB more; "
                "a higher memory_gb, or a lower engine.max_batch or engine.kv_positions, may let it fit"
            )
        pool_bytes = max(left_bytes - WORKING_BYTES, (left_bytes - LEAST_WORKING_BYTES) // 2)
    return min(slots * family.lm.context, max(family.lm.context, pool_bytes // each))
