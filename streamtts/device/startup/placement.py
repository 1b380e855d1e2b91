"""Chooses where a model runs, in which precisions and on which kernels. All before its weights are downloaded."""

import logging
import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from streamtts.config.pipeline import PipelineConfig
from streamtts.link.errors import StartupError
from streamtts.models import registry
from streamtts.ops.device import has_bfloat16, is_nvidia, pick_ops, runtime
from streamtts.ops.reference import Ops

log = logging.getLogger(__name__)

GB = 10**9
# Beside the weights: on a CPU the codec's activations and a few turns' KV, and on a card also the driver's share.
CPU_SPARE_BYTES, CARD_SPARE_BYTES = 1 * GB, 5 * GB
LEAST_CARD_SPARE_BYTES = 2 * GB
SMALL_MODEL, SMALL_MODEL_BYTES = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice", 7 * GB
# A container's limit, under cgroups 2 and 1. The kernel's own figures are those of the whole host.
CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


class Placement(NamedTuple):
    device: torch.device
    dtype: torch.dtype
    codec_dtype: torch.dtype
    ops: Ops
    fp8: bool

    def __str__(self) -> str:
        card = f" ({api.get_device_name(self.device)})" if (api := runtime(self.device)) else ""
        dtype, codec = (str(dtype).removeprefix("torch.") for dtype in (self.dtype, self.codec_dtype))
        kernels = "plain PyTorch" if type(self.ops) is Ops else "Triton" if card else "Numba"
        return f"{self.device}{card}, {dtype}{' and FP8' if self.fp8 else ''}, {codec} codec, {kernels} kernels"


def place(config: PipelineConfig, device: torch.device) -> Placement:
    if config.engine.fp8 and not is_nvidia(device, (8, 9)):
        raise StartupError("engine.fp8 needs an NVIDIA GPU of compute capability 8.9 or more: set engine.fp8=false")
    dtype = _auto_dtype(config, device) if config.engine.dtype == "auto" else getattr(torch, config.engine.dtype)
    auto_codec = torch.float32 if device.type == "cpu" else torch.float16
    codec_dtype = auto_codec if config.vocoder.dtype == "auto" else getattr(torch, config.vocoder.dtype)
    if dtype == torch.float16 and registry.sketch(config)[0].overflows_float16:
        raise StartupError(f"{config.model} overflows in float16: set engine.dtype to bfloat16 or float32")
    if not is_small(config):
        (_check_host_memory if device.type == "cpu" else _check_card_memory)(config, device, dtype)
    return Placement(device, dtype, codec_dtype, pick_ops(device, config.kernels), config.engine.fp8)


def is_small(config: PipelineConfig) -> bool:
    """Whether any CPU can carry the model: it is on disk, with under 1 GB of weights."""
    folder = registry.local_folder(config.model)
    return folder is not None and 0 < sum(file.stat().st_size for file in folder.glob("*.safetensors")) < GB


def free_host_bytes() -> int:
    free = psutil.virtual_memory().available
    for file in CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            free = min(free, int(file.read_text()) - psutil.Process().memory_info().rss)
    return free


def _auto_dtype(config: PipelineConfig, device: torch.device) -> torch.dtype:
    if device.type == "cpu":
        return torch.float32
    if has_bfloat16(device):
        return torch.bfloat16
    # The models were trained in bfloat16, whose range float16 lacks.
    if is_small(config) or 4 * _parameters(config) + CARD_SPARE_BYTES <= _free_card_bytes(config, device):
        return torch.float32
    if registry.sketch(config)[0].overflows_float16:
        log.warning(
            "%s has no room for float32, and only emulates bfloat16, which is slow; run `streamtts check`", device
        )
        return torch.bfloat16
    log.warning("%s has no bfloat16 and no room for float32; float16 may overflow, so run `streamtts check`", device)
    return torch.float16


def _free_card_bytes(config: PipelineConfig, device: torch.device) -> float:
    api = runtime(device)
    return min(api.mem_get_info(device)[0] + api.memory_reserved(device), (config.memory_gb or math.inf) * GB)


def _check_card_memory(config: PipelineConfig, device: torch.device, dtype: torch.dtype) -> None:
    """Only refuses what cannot possibly fit. The rest is found out as the KV cache is sized."""
    need_bytes = _parameters(config) * (1 if config.engine.fp8 else dtype.itemsize) + LEAST_CARD_SPARE_BYTES
    if need_bytes > (free_bytes := _free_card_bytes(config, device)):
        fits = SMALL_MODEL if free_bytes >= SMALL_MODEL_BYTES and config.model != SMALL_MODEL else "nano"
        raise StartupError(
            f"too little memory on {device} for {config.model}: it needs over {need_bytes / GB:.0f} GB and "
            f"{free_bytes / GB:.0f} GB is free; {fits} would fit"
        )


def _check_host_memory(config: PipelineConfig, device: torch.device, dtype: torch.dtype) -> None:
    """Linux would not refuse the memory, but kill the process some minutes later with no message."""
    parameters, free_bytes = _parameters(config), free_host_bytes()
    # The CPU's kernels keep a 16-bit copy of each float32 matrix that has one, as trained weights do.
    has_copies = dtype == torch.float32 and config.kernels and not config.random_weights
    need_bytes, least_bytes = (parameters * size + CPU_SPARE_BYTES for size in (6 if has_copies else dtype.itemsize, 2))
    if need_bytes > free_bytes:
        cure = "use a GPU or a larger machine"
        if least_bytes <= free_bytes:
            cure += f", or set engine.dtype=bfloat16, which needs {least_bytes / GB:.0f} GB"
        raise StartupError(
            f"too little memory for {config.model} on the CPU: it needs about {need_bytes / GB:.0f} GB and "
            f"{free_bytes / GB:.0f} GB is free; {cure}"
        )


def _parameters(config: PipelineConfig) -> int:
    _, checkpoint = registry.sketch(config)
    return sum(math.prod(shape) for weights in checkpoint.opened.values() for shape in weights.seen.values())
