"""Finds a model by name, fetches its files and builds its family."""

import json
import logging
from pathlib import Path
from typing import Any

import torch

from streamtts.config.pipeline import PipelineConfig
from streamtts.link.errors import StartupError
from streamtts.models import adapter, hub
from streamtts.models.checkpoint import INDEX, MODEL, Checkpoint, shard_names
from streamtts.models.family import Family
from streamtts.models.fish.family import Fish
from streamtts.models.higgs.family import Higgs
from streamtts.models.nano import family as nano
from streamtts.models.qwen3.family import Qwen3
from streamtts.models.voxcpm.family import VoxCPM
from streamtts.ops.device import is_out_of_memory
from streamtts.ops.diagnosis import KernelError, first_line

log = logging.getLogger(__name__)

# The first that matches a config.json takes it.
FAMILIES: list[type[Family]] = [nano.Nano, Higgs, Fish, VoxCPM, Qwen3]
BUNDLED = {"nano": nano.FOLDER}


def local_folder(model: str) -> Path | None:
    folder = BUNDLED.get(model.lower()) or Path(model).expanduser()
    return folder if folder.is_dir() else None


def find(model: str, random_weights: bool = False, revision: str | None = None) -> Checkpoint:
    """`model` is "nano", a folder or a hub id. Random weights of a known hub id download nothing."""
    if random_weights:
        for family in FAMILIES:
            if model in family.hub_ids:
                return Checkpoint(model, family.released_config(model), None)
    if folder := local_folder(model):
        if revision:
            raise StartupError(f"`revision` is for a model on the hub, and {model} is on this machine")
        name, commit = model.lower() if model.lower() in BUNDLED else folder.resolve().name, ""
    else:
        folder = _download(model, revision, with_weights=not random_weights)
        name, commit = model, folder.name
    return Checkpoint(name, _read_config(folder), None if random_weights else folder, commit=commit)


def find_tuned(config: PipelineConfig) -> Checkpoint:
    """With its adapter, if it has one. One that is named is checked before the model's weights are fetched."""
    if config.adapter and config.random_weights:
        raise StartupError("an `adapter` needs real weights")
    tuning = _read_adapter(config, config.adapter) if config.adapter else None
    checkpoint = find(config.model, config.random_weights, config.revision)
    if not tuning and checkpoint.folder and adapter.lies_in(checkpoint.folder):
        tuning = _read_adapter(config, str(checkpoint.folder))
    if tuning:
        checkpoint.adapter, checkpoint.config = tuning
    elif config.adapter_scale != 1:
        raise StartupError("`adapter_scale` is set, but there is no `adapter`")
    return checkpoint


def build(checkpoint: Checkpoint) -> Family:
    try:
        family = _family_of(checkpoint.config)(checkpoint)
        for weights in checkpoint.opened.values():
            weights.finish()
    except Exception as error:  # a damaged file or an odd config, in any of a dozen libraries' words
        if isinstance(error, StartupError | KernelError) or is_out_of_memory(error):
            raise
        raise StartupError(f"cannot load model {checkpoint.name}: {type(error).__name__}: {error}") from error
    if family.licence_notice and checkpoint.folder:
        log.warning(family.licence_notice)
    return family


def sketch(config: PipelineConfig) -> tuple[Family, Checkpoint]:
    """The model's shapes alone, from its config.json and with no weights."""
    checkpoint = find(config.model, True, config.revision)
    checkpoint.device = torch.device("meta")
    return build(checkpoint), checkpoint


def _read_adapter(config: PipelineConfig, name: str) -> tuple[adapter.Adapter, dict[str, Any]]:
    """Also returns the model's config as the adapter changes it."""
    family, base = sketch(config)
    folder = local_folder(name) or _download_adapter(name, family)
    try:
        if family.adapter_advice:
            raise StartupError(family.adapter_advice)
        tuned = adapter.Adapter(folder, config.adapter_scale)
        model_config = family.adapt(tuned, base.config)
        tuned.check(base.opened[MODEL].seen)
    except Exception as error:  # a damaged file, in any of a dozen libraries' words
        cause = error if isinstance(error, StartupError) else f"{type(error).__name__}: {first_line(error)}"
        raise StartupError(f"cannot use the adapter in {name}: {cause}") from error
    return tuned, model_config


def _family_of(config: dict[str, Any]) -> type[Family]:
    for family in FAMILIES:
        if family.matches(config):
            return family
    known = ", ".join([*BUNDLED, *(family.hub_ids[0] for family in FAMILIES if family.hub_ids)])
    raise StartupError(f"config.json describes no model that streamtts serves; it serves {known}")


def _read_config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise StartupError(f"cannot read {folder / 'config.json'}: {error}") from error


def _download(repo: str, revision: str | None, with_weights: bool) -> Path:
    def fetch_rest(folder: Path, fetch: hub.Fetch) -> None:
        family = _family_of(_read_config(folder))
        if with_weights:
            # First, so that a folder which has the weights has their adapter too.
            hub.fetch_any(fetch, (*adapter.FILES, *family.adapter_files))
            try:
                shards = shard_names(fetch(INDEX))
            except FileNotFoundError:
                shards = [MODEL]
            for file in (*family.files, *shards):
                fetch(file)

    return hub.snapshot(repo, revision, ("config.json",), fetch_rest)


def _download_adapter(repo: str, family: Family) -> Path:
    def fetch_rest(folder: Path, fetch: hub.Fetch) -> None:
        hub.fetch_any(fetch, (*family.adapter_files, *adapter.FILES))
        if not adapter.lies_in(folder):
            fetch(next(iter(adapter.FORMS[adapter.PEFT_CONFIG])))  # to raise why

    return hub.snapshot(repo, None, tuple(adapter.FORMS), fetch_rest)
