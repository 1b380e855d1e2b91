"""The backbone on SGLang. Every use of its internals is in this folder, and importing this file imports none."""

import importlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata

import torch

from streamtts.device.engine.backbones.base import Backbone
from streamtts.link.errors import StartupError
from streamtts.models.layers.transformer import Transformer

# Its internals change with every release.
VERSION = "0.5.23"
INSTALL = "install the extra with: pip install '.[sglang]'"
# SGLang joins a process group even when alone, and would listen on every interface and probe for its own address.
LOOPBACK_ONLY = {"SGLANG_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def check(stacks: Sequence[Transformer], device: torch.device, fp8: bool) -> None:
    """Refuses what cannot work, from the model's shapes alone, so before any weights are fetched."""
    if len(stacks) != 1 or not stacks[0].shape.qk_norm:
        raise StartupError("backbone sglang serves only a model that is one Qwen3 decoder: use the native backbone")
    if fp8:
        raise StartupError("engine.fp8 needs the native backbone, not sglang")
    # SGLang picks its kernels by what the machine has, whichever device it is given.
    if device.type != ("cuda" if torch.cuda.is_available() else "cpu"):
        raise StartupError(f"backbone sglang cannot use {device}: it takes a CUDA GPU, or the CPU where there is none")
    try:
        installed = metadata.version("sglang")
    except metadata.PackageNotFoundError:
        raise StartupError(f"backbone sglang needs SGLang {VERSION}; {INSTALL}") from None
    if installed.partition("+")[0] != VERSION:
        raise StartupError(f"backbone sglang needs SGLang {VERSION}, not {installed}; {INSTALL}")
    for name, value in LOOPBACK_ONLY.items():
        os.environ.setdefault(name, value)
    with _reporting():
        importlib.import_module(f"{__name__}.launcher")


def build(stacks: Sequence[Transformer], context: int, slots: int, positions: int) -> Backbone:
    """Call `check` first."""
    from streamtts.device.engine.backbones.sglang.backbone import SGLangBackbone
    from streamtts.device.engine.backbones.sglang.launcher import start_runner

    (stack,) = stacks
    with _reporting():
        return SGLangBackbone(start_runner(stack, context, slots, positions))


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as error:  # a missing kernel library or too little memory, in SGLang's words
        raise StartupError(f"SGLang could not start: {type(error).__name__}: {error}") from error
