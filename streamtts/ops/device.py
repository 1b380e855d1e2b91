"""The few things that differ between a CPU, CUDA and Ascend, whose `torch.npu` mirrors `torch.cuda`."""

import importlib
import logging
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamtts.link.errors import StartupError
from streamtts.ops.diagnosis import card_fault, driver_fault, first_line, triton_fault
from streamtts.ops.reference import Norm, Ops

log = logging.getLogger(__name__)


def runtime(device: torch.device) -> Any:
    """`torch.cuda` or `torch.npu`; None on a CPU."""
    return getattr(torch, device.type) if device.type in ("cuda", "npu") else None


def pick_device(name: str, cpu_will_do: bool = False) -> torch.device:
    """A GPU that is there but cannot be used is an error. For `auto`, if `cpu_will_do`, it is only a warning."""
    if name == "cpu":
        return torch.device(name)
    if name.startswith("npu"):
        _start_ascend()
        return _numbered(name)
    if not (fault := driver_fault()):
        if name == "auto" and not torch.cuda.is_available():
            return torch.device("cpu")
        device = _numbered("cuda" if name == "auto" else name)
        if not (fault := card_fault(device)):
            return device
    if name != "auto" or not cpu_will_do:
        raise StartupError(f"{fault}; --device cpu does without the GPU")
    log.warning("Running on the CPU, as %s", fault)
    return torch.device("cpu")


def pick_ops(device: torch.device, kernels: bool) -> Ops:
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each new shape, which would stall a step
    if kernels and is_nvidia(device, (8, 0)):
        try:
            return _launched_kernels(device)
        except Exception as error:  # from Triton, a compiler or a linker
            log.warning("Running plain PyTorch kernels, which are several times slower, as %s", triton_fault(error))
    if kernels and device.type == "cpu":
        from streamtts.ops.cpu.operations import CpuOps

        return CpuOps()
    return Ops()


def is_nvidia(device: torch.device, least_capability: tuple[int, int]) -> bool:
    """ROCm's devices are called `cuda` too, and report capabilities of 9 and more."""
    is_cuda = device.type == "cuda" and not torch.version.hip
    return is_cuda and torch.cuda.get_device_capability(device) >= least_capability


def has_bfloat16(device: torch.device) -> bool:
    """PyTorch's own answer is yes for a T4, which only emulates it."""
    if device.type == "npu":
        return runtime(device).is_bf16_supported()
    return bool(torch.version.hip) or is_nvidia(device, (8, 0))


def _numbered(name: str) -> torch.device:
    device = torch.device(name)
    if (device.index or 0) >= (count := runtime(device).device_count()):
        raise StartupError(f"there is no device {name}: torch {torch.__version__} sees {count} of its kind")
    return torch.device(device.type, device.index or 0)


def _start_ascend() -> None:
    try:
        npu = importlib.import_module("torch_npu").npu
    except ImportError as error:
        raise StartupError(f"device npu needs the torch_npu package and CANN: {first_line(error)}") from None
    # With either of these on, torch_npu runs convolutions as "aclop" operators, which a graph cannot capture.
    npu.config.allow_internal_format = False
    npu.set_compile_mode(jit_compile=False)


def _launched_kernels(device: torch.device) -> Ops:
    from streamtts.ops.triton.operations import FusedOps

    ops, ones = FusedOps(), torch.ones(1, 128, device=device)
    with torch.cuda.device(device):
        ops.normalize(ones, Norm(ones[0], 1e-6))
    return ops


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


class SlotTable:
    """Int32 [slots, columns], written on the host at no cost to torch, and sent to the device in one copy.

    A copy that is still in flight may take a new row early. So a row is written only when no launched step uses it.
    """

    def __init__(self, slots: int, columns: int, device: torch.device) -> None:
        self.on_device = torch.zeros(slots, columns, dtype=torch.int32, device=device)
        self._staged = torch.zeros(slots, columns, dtype=torch.int32, pin_memory=runtime(device) is not None)
        self._rows, self._changed = self._staged.numpy(), False

    def write(self, slot: int, values: list[int]) -> None:
        self._rows[slot, : len(values)], self._changed = values, True

    def send(self) -> bool:
        """Whether anything had changed."""
        if changed := self._changed:
            self.on_device.copy_(self._staged, non_blocking=True)
            self._changed = False
        return changed


class Fence:
    """Marks the work enqueued so far on this thread's stream, to wait for it later."""

    def __init__(self, device: torch.device) -> None:
        self._event = api.Event() if (api := runtime(device)) else None
        if self._event is not None:
            self._event.record()

    def wait(self) -> None:
        if self._event is not None:
            self._event.synchronize()
