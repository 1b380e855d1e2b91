"""The few things that differ between a CPU, CUDA and Ascend, whose `torch.npu` mirrors `torch.cuda`."""

import importlib
import math
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamtts.accel.plain import Ops
from streamtts.contract.speech import StartupError


def runtime(device: torch.device) -> Any:
    """`torch.cuda` or `torch.npu`; None on a CPU."""
    return getattr(torch, device.type) if device.type in ("cuda", "npu") else None


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("npu"):
        try:
            importlib.import_module("torch_npu")
        except ImportError:
            raise StartupError("device npu needs the torch_npu package") from None
    device = torch.device(name)
    if (api := runtime(device)) is None:
        return device
    if (device.index or 0) >= api.device_count():
        raise StartupError(f"there is no device {name}: PyTorch sees {api.device_count()} of its kind")
    return torch.device(device.type, device.index or 0)


def pick_ops(device: torch.device, kernels: bool) -> Ops:
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each new shape, which would stall a step
    if kernels and device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0):
        with suppress(ImportError):
            from streamtts.accel.fused import FusedOps

            return FusedOps()
    if kernels and device.type == "cpu":
        from streamtts.accel.cpu import CpuOps

        return CpuOps()
    return Ops()


def is_out_of_memory(error: Exception) -> bool:
    """PyTorch has a class for it only when its own GPU allocator fails."""
    return isinstance(error, MemoryError) or any(words in str(error) for words in ("out of memory", "allocate memory"))


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copies to the device without waiting for it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if runtime(device) else tensor


class HostBuffer:
    """Pinned memory, reused for tensors of changing shape. Its owner must not touch it while a copy is in flight."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._pinned = runtime(device) is not None
        self._flat = torch.empty(0, dtype=dtype)
        self._views: dict[tuple[int, ...], tuple[Tensor, np.ndarray]] = {}  # making a pair gives up the GIL thrice

    def view(self, *shape: int) -> tuple[Tensor, np.ndarray]:
        """The same memory, for torch and for NumPy."""
        if shape not in self._views:
            size = math.prod(shape)
            if size > len(self._flat):
                self._flat = torch.empty(2 * size, dtype=self._flat.dtype, pin_memory=self._pinned)
                self._views.clear()
            elif not self._pinned:  # a CPU has no buckets, so its shapes seldom come again
                self._views.clear()
            tensor = self._flat[:size].view(shape)
            self._views[shape] = tensor, tensor.numpy()
        return self._views[shape]

    def download(self, tensor: Tensor) -> np.ndarray:
        """The array is filled once the stream gets that far."""
        host, array = self.view(*tensor.shape)
        host.copy_(tensor, non_blocking=True)
        return array


class Fence:
    """Marks the work enqueued so far on this thread's stream, to wait for it later."""

    def __init__(self, device: torch.device) -> None:
        self._event = api.Event() if (api := runtime(device)) else None
        if self._event is not None:
            self._event.record()

    def wait(self) -> None:
        if self._event is not None:
            self._event.synchronize()
