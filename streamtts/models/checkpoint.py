"""A model's files, and how its tensors are to be placed."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from streamtts.config.pipeline import PipelineConfig
from streamtts.link.errors import StartupError
from streamtts.link.speech import VoicePrompt
from streamtts.models.adapter import Adapter
from streamtts.models.layers.weights import Weights
from streamtts.models.tokenizer import BPE_FILES, JSON_FILES, RandomTokenizer, TextTokenizer
from streamtts.ops.reference import Ops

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
    # For a family that has config keys of its own.
    server_config: PipelineConfig = field(default_factory=PipelineConfig)
    # Of a model from the hub.
    commit: str = ""
    adapter: Adapter | None = None
    # The files opened so far. The loader refuses any tensor in them that the family neither took nor skipped.
    opened: dict[str, Weights] = field(default_factory=dict)

    def weights(self, file: str = MODEL) -> Weights:
        """Opens safetensors, of which the model's own may be sharded, or a torch pickle."""
        if file not in self.opened:
            read = self._safetensors if file.endswith(".safetensors") else self._pickle
            stored = None if self.folder is None else read(file)
            if stored and self.adapter and file == MODEL:
                stored = {name: partial(_merged, self.adapter, name, reader) for name, reader in stored.items()}
            self.opened[file] = Weights(stored, self.device, self.dtype, self.ops, self.fp8)
        return self.opened[file]

    def has(self, file: str) -> bool:
        return self.folder is not None and (self.folder / file).is_file()

    def json(self, file: str, released: dict[str, Any]) -> dict[str, Any]:
        """A further config file, or under random weights what the released one holds."""
        return released if self.folder is None else json.loads(self.path(file).read_bytes())

    def tokenizer(self, files: tuple[str, ...] = JSON_FILES) -> TextTokenizer | RandomTokenizer:
        if self.folder is None:
            return RandomTokenizer()
        paths = map(self.path, files)
        return TextTokenizer.from_bpe(*paths) if files == BPE_FILES else TextTokenizer.from_json(*paths)

    def voices(self) -> dict[str, VoicePrompt]:
        """Those in voices.json, if there is one."""
        if not self.has("voices.json"):
            return {}
        return {name: VoicePrompt(x["text"], np.array(x["codes"])) for name, x in self.json("voices.json", {}).items()}

    def path(self, file: str) -> Path:
        if self.folder is None or not (self.folder / file).is_file():
            raise StartupError(f"model {self.name} has no file {file}")
        return self.folder / file

    def _safetensors(self, file: str) -> dict[str, Callable[[], Tensor]]:
        is_sharded = file == MODEL and self.has(INDEX)
        readers = [safe_open(self.path(x), "pt") for x in (shard_names(self.path(INDEX)) if is_sharded else [file])]
        return {name: partial(reader.get_tensor, name) for reader in readers for name in reader.keys()}  # noqa: SIM118

    def _pickle(self, file: str) -> dict[str, Callable[[], Tensor]]:
        tensors = torch.load(self.path(file), "cpu", weights_only=True, mmap=True)
        tensors = tensors.get("state_dict", tensors)
        return {name.removeprefix("generator."): tensor.detach for name, tensor in tensors.items()}


def _merged(adapter: Adapter, name: str, read: Callable[[], Tensor]) -> Tensor:
    return adapter.merge(name, read())


def shard_names(index: Path) -> list[str]:
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
