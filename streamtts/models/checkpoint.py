"""A model's files, and how its tensors are to be placed."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from streamtts.accel.plain import Ops
from streamtts.config.pipeline import SolverConfig
from streamtts.contract.speech import StartupError
from streamtts.layers.weights import Weights
from streamtts.models.tokenizer import RandomTokenizer, TextTokenizer

MODEL, INDEX = "model.safetensors", "model.safetensors.index.json"


@dataclass
class Checkpoint:
    name: str
    config: dict[str, Any]
    folder: Path | None  # None for random weights
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    dtype: torch.dtype = torch.float32
    codec_dtype: torch.dtype = torch.float32  # for the decoder; reference encoders run in float32
    ops: Ops = field(default_factory=Ops)
    fp8: bool = False
    solver: SolverConfig = field(default_factory=SolverConfig)
    # The files opened so far. The loader refuses any tensor in them that the family neither took nor skipped.
    opened: dict[str, Weights] = field(default_factory=dict)

    def weights(self, file: str = MODEL) -> Weights:
        """Opens the model's safetensors, sharded or not, or a torch pickle."""
        if file not in self.opened:
            stored = None if self.folder is None else self._shards() if file == MODEL else self._pickle(file)
            self.opened[file] = Weights(stored, self.device, self.dtype, self.ops, self.fp8)
        return self.opened[file]

    def tokenizer(self) -> TextTokenizer | RandomTokenizer:
        return RandomTokenizer() if self.folder is None else TextTokenizer(self.path("tokenizer.json"))

    def path(self, file: str) -> Path:
        if self.folder is None or not (self.folder / file).is_file():
            raise StartupError(f"model {self.name} has no file {file}")
        return self.folder / file

    def _shards(self) -> dict[str, Callable[[], Tensor]]:
        files = shard_names(self.folder / INDEX) if self.folder and (self.folder / INDEX).is_file() else [MODEL]
        readers = [safe_open(self.path(file), "pt") for file in files]
        return {name: partial(reader.get_tensor, name) for reader in readers for name in reader.keys()}  # noqa: SIM118

    def _pickle(self, file: str) -> dict[str, Callable[[], Tensor]]:
        tensors = torch.load(self.path(file), "cpu", weights_only=True, mmap=True)
        tensors = tensors.get("state_dict", tensors)
        return {name.removeprefix("generator."): tensor.detach for name, tensor in tensors.items()}


def shard_names(index: Path) -> list[str]:
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
