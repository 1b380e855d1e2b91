"""Finds a model by name, fetches its files and builds its family."""

import json
import logging
from pathlib import Path
from typing import Any

import torch

from streamtts.config.pipeline import PipelineConfig
from streamtts.link.errors import StartupError
from streamtts.models.checkpoint import INDEX, MODEL, Checkpoint, shard_names
from streamtts.models.family import Family
from streamtts.models.fish.family import Fish
from streamtts.models.higgs.family import Higgs
from streamtts.models.nano import family as nano
from streamtts.models.qwen3.family import Qwen3
from streamtts.models.voxcpm.family import VoxCPM
from streamtts.ops.device import is_out_of_memory

log = logging.getLogger(__name__)

# The first that matches a config.json takes it.
FAMILIES: list[type[Family]] = [nano.Nano, Higgs, Fish, VoxCPM, Qwen3]
BUNDLED = {"nano": nano.FOLDER}


def local_folder(model: str) -> Path | None:
    folder = BUNDLED.get(model.lower()) or Path(model).expanduser()
    return folder if folder.is_dir() else None


def find(model: str, random_weights: bool = False) -> Checkpoint:
    """`model` is "nano", a folder or a hub id. Random weights of a known hub id download nothing."""
    if random_weights:
        for family in FAMILIES:
            if model in family.hub_ids:
                return Checkpoint(model, family.released_config(model), None)
    if folder := local_folder(model):
        name = model.lower() if model.lower() in BUNDLED else folder.resolve().name
    else:
        name, folder = model, _download(model, with_weights=not random_weights)
    return Checkpoint(name, _read_config(folder), None if random_weights else folder)


def build(checkpoint: Checkpoint) -> Family:
    try:
        family = _family_of(checkpoint.config)(checkpoint)
        for weights in checkpoint.opened.values():
            weights.finish()
    except Exception as error:  # a damaged file or an odd config, in any of a dozen libraries' words
        if isinstance(error, StartupError) or is_out_of_memory(error):
            raise
        raise StartupError(f"cannot load model {checkpoint.name}: {type(error).__name__}: {error}") from error
    if family.licence_notice and checkpoint.folder:
        log.warning(family.licence_notice)
    return family


def sketch(model: str) -> tuple[Family, Checkpoint]:
    """The model's shapes alone, from its config.json and with no weights."""
    checkpoint = find(model, random_weights=True)
    checkpoint.device = torch.device("meta")
    return build(checkpoint), checkpoint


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


def _download(repo: str, with_weights: bool) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        folder = Path(hf_hub_download(repo, "config.json")).parent

        def fetch(file: str) -> Path:
            # The folder is named after its commit, so an update to the repository cannot mix two revisions.
            return Path(hf_hub_download(repo, file, revision=folder.name))

        family = _family_of(_read_config(folder))
        if with_weights:
            try:
                shards = shard_names(fetch(INDEX))
            except EntryNotFoundError:
                shards = [MODEL]
            for file in (*family.files, *shards):
                fetch(file)
    except StartupError:
        raise
    except Exception as error:
        cause = str(error).split("\n")[0]
        raise StartupError(f"model {repo} is not nano or a folder, and could not be downloaded: {cause}") from error
    return folder


def check(config: PipelineConfig) -> None:
    find(config.model, config.random_weights)
