"""Layers take their tensors by name and shape, so building a model is also the strict check of its checkpoint."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from zlib import crc32

import torch
from torch import Tensor

from streamtts.link.errors import StartupError
from streamtts.ops.reference import Ops


@dataclass(frozen=True)
class Weights:
    # Lazy readers by tensor name. None makes up random tensors, or only their shapes on the meta device.
    stored: Mapping[str, Callable[[], Tensor]] | None
    device: torch.device
    dtype: torch.dtype
    ops: Ops
    fp8: bool = False
    prefix: str = ""
    # Every name taken or skipped, with its shape; shared by all views of one file.
    seen: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def under(self, prefix: str, dtype: torch.dtype | None = None) -> "Weights":
        """A view of the names that start with `prefix`. A part with a dtype of its own is never quantised."""
        if dtype is None:
            return replace(self, prefix=self.prefix + prefix)
        return replace(self, prefix=self.prefix + prefix, dtype=dtype, fp8=False)

    def for_clips(self, prefix: str = "") -> "Weights":
        """A view for a reference encoder. It runs in float32, as 16 bits would change a clip's codes."""
        return replace(self.under(prefix, torch.float32), ops=self.ops.for_clips())

    def shape(self, name: str, *full_size: int) -> tuple[int, ...]:
        """For widths that no config gives: the stored shape, or the released model's under random weights."""
        return full_size if self.stored is None else tuple(self._read(name).shape)

    def count(self, pattern: str, full_size: int) -> int:
        """Likewise for depths: how many numbers fill the {} of a name such as "layers.{}.norm.weight"."""
        if self.stored is None:
            return full_size
        return next(n for n in range(len(self.stored) + 1) if self.prefix + pattern.format(n) not in self.stored)

    def take(self, name: str, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        self.seen[self.prefix + name] = shape
        tensor = random_tensor(self.prefix + name, shape, self.device) if self.stored is None else self._read(name)
        if tensor.shape != shape:
            raise StartupError(f"tensor {self.prefix + name} has shape {list(tensor.shape)}, not {list(shape)}")
        return tensor.to(self.device, dtype or self.dtype)

    def take_normed(self, gain: str, direction: str, *shape: int) -> Tensor:
        """Folds a weight norm that has one gain for each index of the first dimension."""
        g = self.take(gain, shape[0], 1, 1, dtype=torch.float32)
        v = self.take(direction, *shape, dtype=torch.float32)
        return (v * (g / v.norm(dim=(1, 2), keepdim=True))).to(self.dtype)

    def skip(self, pattern: str) -> None:
        """Accepts stored tensors that inference has no use for, and their absence."""
        for name in self.stored or ():
            if name.startswith(self.prefix) and re.fullmatch(pattern, name.removeprefix(self.prefix)):
                self.seen.setdefault(name, ())

    def finish(self) -> None:
        if unknown := sorted(set(self.stored or ()) - set(self.seen)):
            raise StartupError(f"the checkpoint has {len(unknown)} unknown tensors, such as {unknown[0]}")

    def _read(self, name: str) -> Tensor:
        if self.stored is None or self.prefix + name not in self.stored:
            raise StartupError(f"the checkpoint lacks tensor {self.prefix + name}")
        return self.stored[self.prefix + name]()


def random_tensor(name: str, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """The same values for the same name, scaled so that activations stay finite in 16 bits."""
    if device.type == "meta":
        return torch.empty(shape, device=device)
    noise = torch.randn(shape, device=device, generator=torch.Generator(device).manual_seed(crc32(name.encode())))
    if name.endswith("bias"):
        return noise * 0.02
    if sum(size > 1 for size in shape) <= 1:  # gains, and Snake's alphas
        return noise * 0.1 + (1.0 if len(shape) == 1 else 0.7)
    return noise * (0.7 / math.sqrt(math.prod(shape[1:])))
