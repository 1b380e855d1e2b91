"""The folder that the makers' script writes when it merges a LoRA: one pickle, with other names and a flat config."""

from dataclasses import replace

from streamtts.link.errors import StartupError
from streamtts.models.checkpoint import MODEL, Checkpoint

MODEL_TYPE, FILE = "dual_ar", "model.pth"
_SIZES = ("dim", "intermediate_size", "n_head", "n_local_heads", "head_dim")


def as_released(checkpoint: Checkpoint) -> None:
    """Has the checkpoint read as the hub's does."""
    config = checkpoint.config
    # Their earlier models have this layout too, and other arithmetic.
    if not (config.get("scale_codebook_embeddings") and config.get("norm_fastlayer_input")):
        raise StartupError("config.json describes a Fish model other than S2-Pro")
    if checkpoint.folder and not checkpoint.has("codec.pth"):
        raise StartupError(f"model {checkpoint.name} has no codec.pth, which merging leaves out: copy in S2-Pro's own")
    fast = {key: config[f"fast_{key}"] for key in _SIZES} | {"n_layer": config["n_fast_layer"]}
    checkpoint.config = config | {"text_config": config, "audio_decoder_config": config | fast}
    weights = checkpoint.weights(FILE)
    stored = weights.stored and {_released_name(name): reader for name, reader in weights.stored.items()}
    checkpoint.opened = {MODEL: replace(weights, stored=stored)}


def _released_name(name: str) -> str:
    is_fast = name.startswith(("fast_", "codebook_embeddings."))
    return f"audio_decoder.{name.removeprefix('fast_')}" if is_fast else f"text_model.model.{name}"
