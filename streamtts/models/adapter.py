"""A LoRA adapter, in PEFT's form or in VoxCPM2's. It is merged into each tensor as that is read."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from streamtts.link.errors import StartupError

PEFT_CONFIG, VOXCPM_CONFIG = "adapter_config.json", "lora_config.json"
# Each form's config, and the files that may hold its tensors.
FORMS = {
    PEFT_CONFIG: ("adapter_model.safetensors", "adapter_model.bin"),
    VOXCPM_CONFIG: ("lora_weights.safetensors", "lora_weights.ckpt"),
}
FILES = tuple(file for config, tensors in FORMS.items() for file in (config, *tensors))
# Options of PEFT that change what the same tensors mean.
_OTHER_KINDS = re.compile("use_(?!rslora$).*|fan_in_fan_out|layer_replication|alora_.*|arrow_config|target_parameters")
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_FACTOR = re.compile(r"(?P<module>.+)\.lora_(?P<embedding>embedding_)?(?P<factor>[AB])(?:\.weight)?")


class LowRank(NamedTuple):
    """Adds `scale * left @ right`."""

    left: Tensor
    right: Tensor
    scale: float


class Adapter:
    """Its changes are keyed by the name of the checkpoint's tensor. A family may rename them, and add more."""

    def __init__(self, folder: Path, scale: float) -> None:
        self.folder = folder
        self.low_rank: dict[str, LowRank] = {}
        self.whole: dict[str, Tensor] = {}
        self.rows: dict[str, dict[int, Tensor]] = {}
        config_file, tensors_file = _form(folder)
        config = json.loads((folder / config_file).read_bytes())
        if config_file == PEFT_CONFIG:
            _check_is_plain_lora(config)
        else:  # with its makers' default for a field that is left out
            config = {"lora_alpha": config.get("lora_config", config).get("alpha", 16)}
        factors: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in self.read(tensors_file).items():
            name = key.removeprefix("base_model.model.").replace("_orig_mod.", "")
            if found := _FACTOR.fullmatch(name):
                factors[found["module"]][f"{found['embedding'] or ''}{found['factor']}"] = tensor
            else:
                self.whole[name.replace(".base_layer.", ".")] = tensor
        for module, pair in factors.items():
            self.low_rank[f"{module}.weight"] = _low_rank(module, pair, config, scale)
        if not factors:
            raise StartupError(f"{tensors_file} holds no LoRA tensors")

    def read(self, file: str) -> dict[str, Any]:
        """Empty if there is no such file. A pickle may hold nothing but tensors."""
        if not (path := self.folder / file).is_file():
            return {}
        tensors: Any = load_file(path) if file.endswith(".safetensors") else torch.load(path, "cpu", weights_only=True)
        return tensors.get("state_dict", tensors)

    def rename(self, pattern: str, replacement: str) -> None:
        self.low_rank = {re.sub(pattern, replacement, name): change for name, change in self.low_rank.items()}
        self.whole = {re.sub(pattern, replacement, name): change for name, change in self.whole.items()}

    def check(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Refuses any change that fits none of the model's tensors."""
        asked: list[tuple[str, tuple[int, ...]]] = []
        asked += [(name, (len(change.left), change.right.shape[1])) for name, change in self.low_rank.items()]
        asked += [(name, tuple(tensor.shape)) for name, tensor in self.whole.items()]
        for name, rows in self.rows.items():
            asked += [(name, (max(index + 1, shapes[name][0]), *row.shape)) for index, row in rows.items()]
        for name, shape in asked:
            if shapes.get(name) != shape:
                model = f"the model's is {list(shapes[name])}" if name in shapes else "the model has no such tensor"
                raise StartupError(f"it changes {name} as {list(shape)}, but {model}")

    def merge(self, name: str, tensor: Tensor) -> Tensor:
        tensor = self.whole.get(name, tensor)
        if change := self.low_rank.get(name):
            tensor = torch.addmm(tensor.float(), change.left.float(), change.right.float(), alpha=change.scale)
        for index, row in self.rows.get(name, {}).items():
            tensor = tensor.float().index_copy(0, torch.tensor([index]), row.float()[None])
        return tensor


def lies_in(folder: Path) -> bool:
    return any((folder / file).is_file() for files in FORMS.values() for file in files)


def _form(folder: Path) -> tuple[str, str]:
    for config, files in FORMS.items():
        for file in files:
            if (folder / file).is_file():
                if not (folder / config).is_file():
                    raise StartupError(f"{file} needs {config} beside it, which gives its strength")
                return config, file
    raise StartupError(f"it holds neither {' nor '.join(files[0] for files in FORMS.values())}")


def _check_is_plain_lora(config: dict[str, Any]) -> None:
    others = [key for key, value in config.items() if value and _OTHER_KINDS.fullmatch(key)]
    others += ["peft_type"] * (config.get("peft_type") != "LORA")
    # PiSSA and its like change the base weights before they train.
    others += ["init_lora_weights"] * (config.get("init_lora_weights", True) not in _PLAIN_STARTS)
    if others:
        cure = "only plain LoRA is supported, so merge it with peft and serve the result"
        raise StartupError(f"{PEFT_CONFIG} has {others[0]}: {config.get(others[0])}, and {cure}")


def _low_rank(module: str, pair: dict[str, Tensor], config: dict[str, Any], scale: float) -> LowRank:
    if pair.keys() == {"embedding_A", "embedding_B"}:
        pair = {"A": pair["embedding_B"].T, "B": pair["embedding_A"].T}
    if pair.keys() != {"A", "B"} or pair["A"].dim() != 2 or pair["B"].shape[1:] != pair["A"].shape[:1]:
        raise StartupError(f"{module} has no lora_A and lora_B that are two matrices of one rank")
    patterns, rank = config.get("alpha_pattern") or {}, len(pair["A"])
    alpha = next((patterns[key] for key in patterns if re.fullmatch(rf"(.*\.)?({key})", module)), config["lora_alpha"])
    return LowRank(pair["B"], pair["A"], scale * alpha / (math.sqrt(rank) if config.get("use_rslora") else rank))
