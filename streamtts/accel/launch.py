"""Launches a Triton kernel, overlapped with the one before it where the GPU can."""

from functools import cache
from typing import Any

import torch


@cache
def _overlap(device: torch.device) -> dict[str, bool]:
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0):
        return {"OVERLAP": True, "launch_pdl": True}
    return {"OVERLAP": False}


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    kernel[grid](*args, **options, **_overlap(args[0].device))
