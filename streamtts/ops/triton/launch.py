"""Launches a Triton kernel, overlapped with the one before it where the GPU can."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from streamtts.ops.diagnosis import KernelError


@cache
def _capability(device: torch.device) -> tuple[int, int]:
    return torch.cuda.get_device_capability(device) if device.type == "cuda" else (0, 0)


def copies_tiles(x: torch.Tensor) -> bool:
    """Whether products of x are fed by Hopper's tile copier (TMA). Their tiles outgrow other cards' shared memory."""
    return x.itemsize == 2 and _capability(x.device) == (9, 0)


def _overlap(device: torch.device) -> dict[str, bool]:
    return {"OVERLAP": True, "launch_pdl": True} if _capability(device) >= (9, 0) else {"OVERLAP": False}


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """The first argument is a tensor, or describes one."""
    try:
        kernel[grid](*args, **options, **_overlap(getattr(args[0], "base", args[0]).device))
    except Exception as error:  # from Triton, ptxas, a compiler or a linker
        if "out of memory" in str(error):
            raise
        last_line = str(error).strip().rpartition("\n")[2]  # a compiler's report quotes the source first
        raise KernelError(f"the kernel {kernel.fn.__name__} failed with {type(error).__name__}: {last_line}") from error


def opaque(*written: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """torch.compile sees the launcher as one operator that writes to the named arguments."""

    def wrap(launcher: Callable[..., None]) -> Callable[..., None]:
        operator = torch.library.custom_op(f"streamtts::{launcher.__name__}", launcher, mutates_args=written)
        return lambda *args: (operator if torch.compiler.is_compiling() else launcher)(*args)

    return wrap
