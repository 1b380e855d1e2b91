"""The released model's config, and the transformers that a config describes."""

from typing import Any

import torch
from torch import Tensor

from streamtts.link.errors import StartupError
from streamtts.models.layers.transformer import TransformerShape, rope_table

# Voices whose embeddings, and whose codec state, are kept on the device.
CACHED_VOICES = 128
_LOCAL = {"hidden_dim": 1024, "ffn_dim": 4096, "num_heads": 16, "num_layers": 12, "kv_channels": 128}
FULL_CONFIG: dict[str, Any] = {
    "architecture": "voxcpm2",
    "dtype": "bfloat16",
    "max_length": 8192,
    "patch_size": 4,
    "feat_dim": 64,
    "scalar_quantization_latent_dim": 512,
    "scalar_quantization_scale": 9,
    "residual_lm_num_layers": 8,
    "residual_lm_no_rope": True,
    "lm_config": {
        "vocab_size": 73448,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "kv_channels": 128,
        "rms_norm_eps": 1e-5,
        "use_mup": False,
        "rope_theta": 10000,
        "max_position_embeddings": 32768,
        # Random weights need only the shape of the factors; real weights come with their own.
        "rope_scaling": {"short_factor": [1.0] * 64, "original_max_position_embeddings": 32768},
    },
    "encoder_config": _LOCAL,
    "dit_config": _LOCAL,
    "audio_vae_config": {
        "latent_dim": 64,
        "encoder_dim": 128,
        "encoder_rates": [2, 5, 8, 8],
        "decoder_dim": 2048,
        "decoder_rates": [8, 6, 5, 2, 2, 2],
        "sr_bin_boundaries": [20000, 30000, 40000],
        "sample_rate": 16000,
        "out_sample_rate": 48000,
    },
}


def check_supported(config: dict[str, Any]) -> None:
    """Refuses the switches that change the arithmetic but no tensor's shape, which strict loading would miss."""
    lm = config["lm_config"]
    switches = {
        "use_mup": lm.get("use_mup", True),  # the makers' default
        "dit_mean_mode": config["dit_config"].get("dit_mean_mode"),
        "no_rope": lm.get("no_rope"),
        "a scaled max_position_embeddings": lm["max_position_embeddings"]
        != lm["rope_scaling"]["original_max_position_embeddings"],
    }
    for name, is_on in switches.items():
        if is_on:
            raise StartupError(f"config.json asks for {name}, which the released VoxCPM2 lacks and streamtts does too")


def lm_shape(config: dict[str, Any], layers: int) -> TransformerShape:
    lm = config["lm_config"]
    return _shape(lm, lm["hidden_size"], layers, lm["num_attention_heads"], lm["intermediate_size"], lm)


def local_shape(config: dict[str, Any], section: str) -> TransformerShape:
    own = config[section]
    return _shape(config["lm_config"], own["hidden_dim"], own["num_layers"], own["num_heads"], own["ffn_dim"], own)


def long_rope(config: dict[str, Any], shape: TransformerShape, positions: int) -> Tensor:
    """LongRoPE's factors apply at every length, even within a patch."""
    lm = config["lm_config"]
    return rope_table(positions, shape.head_dim, lm["rope_theta"], torch.tensor(lm["rope_scaling"]["short_factor"]))


def no_rope(shape: TransformerShape, positions: int) -> Tensor:
    """Every position turns as position 0 does: not at all."""
    return rope_table(1, shape.head_dim, 1.0).repeat(positions, 1)


def _shape(lm: dict[str, Any], width: int, layers: int, heads: int, ffn: int, own: dict[str, Any]) -> TransformerShape:
    head_dim = own.get("kv_channels") or width // heads
    return TransformerShape(width, layers, heads, lm["num_key_value_heads"], head_dim, ffn, lm["rms_norm_eps"], False)
