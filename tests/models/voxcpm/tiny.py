"""A small random VoxCPM2 in the hub's layout. The makers' package loads it too: `recorded.npz` holds its outputs."""

import json
import math
import re
import string
from pathlib import Path
from zlib import crc32

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, processors

FACTORS = [1.0, 1.3, 2.1, 4.6, 9.9, 19.4, 27.4, 31.0]
CONFIG = {
    "architecture": "voxcpm2",
    "device": "cpu",
    "dtype": "float32",
    "max_length": 2048,
    "patch_size": 4,
    "feat_dim": 64,
    "scalar_quantization_latent_dim": 16,
    "scalar_quantization_scale": 9,
    "residual_lm_num_layers": 1,
    "residual_lm_no_rope": True,
    "lm_config": {
        "vocab_size": 640,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "kv_channels": 16,
        "rms_norm_eps": 1e-5,
        "use_mup": False,
        "scale_emb": 12,
        "scale_depth": 1.4,
        "dim_model_base": 256,
        "rope_theta": 10000,
        "max_position_embeddings": 2048,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": FACTORS,
            "long_factor": [2 * factor for factor in FACTORS],
            "original_max_position_embeddings": 2048,
        },
    },
    "encoder_config": {"hidden_dim": 32, "ffn_dim": 48, "num_heads": 4, "num_layers": 1, "kv_channels": 16},
    "dit_config": {
        "hidden_dim": 48,
        "ffn_dim": 64,
        "num_heads": 4,
        "num_layers": 1,
        "kv_channels": 16,
        "mean_mode": False,
        "cfm_config": {"sigma_min": 1e-6, "solver": "euler", "t_scheduler": "log-norm", "inference_cfg_rate": 2.0},
    },
    "audio_vae_config": {
        "latent_dim": 64,
        "encoder_dim": 4,
        "encoder_rates": [2, 5, 8, 8],
        "decoder_dim": 128,
        "decoder_rates": [8, 6, 5, 2, 2, 2],
        "sr_bin_boundaries": [20000, 30000, 40000],
        "sample_rate": 16000,
        "out_sample_rate": 48000,
    },
}
STRUCTURAL = {101: "<|audio_start|>", 102: "<|audio_end|>", 103: "<|ref_audio_start|>", 104: "<|ref_audio_end|>"}
# Leans the stop head towards going on, so that segments last a dozen patches or so.
STOP_LEAN = 0.05


def write_checkpoint(folder) -> Path:
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    _tokenizer().save(str(folder / "tokenizer.json"))
    model = {name: _tensor(name, shape).bfloat16() for name, shape in model_shapes(CONFIG).items()}
    model["stop_head.weight"][0] += STOP_LEAN
    save_file(model, folder / "model.safetensors", {"format": "pt"})
    vae = {name: _tensor(name, shape) for name, shape in vae_shapes(CONFIG).items()}
    vae["decoder.sr_bin_boundaries"] = torch.tensor(CONFIG["audio_vae_config"]["sr_bin_boundaries"], dtype=torch.int32)
    torch.save({"state_dict": vae}, folder / "audiovae.pth")
    return folder


def model_shapes(config):
    lm, channels, shapes = config["lm_config"], config["feat_dim"], {}

    def linear(name, out, into):
        shapes.update({f"{name}.weight": (out, into), f"{name}.bias": (out,)})

    def stack(prefix, layers, width, ffn, heads, head_dim):
        q, kv = heads * head_dim, lm["num_key_value_heads"] * head_dim
        layer = {"input_layernorm": (width,), "post_attention_layernorm": (width,), "self_attn.o_proj": (width, q)}
        layer |= {f"self_attn.{x}_proj": (out, width) for x, out in (("q", q), ("k", kv), ("v", kv))}
        layer |= {"mlp.gate_proj": (ffn, width), "mlp.up_proj": (ffn, width), "mlp.down_proj": (width, ffn)}
        shapes.update({f"{prefix}.layers.{i}.{name}.weight": layer[name] for i in range(layers) for name in layer})
        shapes[f"{prefix}.norm.weight"] = (width,)

    for prefix, layers in (("base_lm", lm["num_hidden_layers"]), ("residual_lm", config["residual_lm_num_layers"])):
        stack(prefix, layers, lm["hidden_size"], lm["intermediate_size"], lm["num_attention_heads"], lm["kv_channels"])
    for prefix, own in (("feat_encoder.encoder", "encoder_config"), ("feat_decoder.estimator.decoder", "dit_config")):
        stack(
            prefix, *(config[own][key] for key in ("num_layers", "hidden_dim", "ffn_dim", "num_heads", "kv_channels"))
        )
    width, fsq = lm["hidden_size"], config["scalar_quantization_latent_dim"]
    enc, dit = config["encoder_config"]["hidden_dim"], config["dit_config"]["hidden_dim"]
    shapes["base_lm.embed_tokens.weight"] = (lm["vocab_size"], width)
    shapes["feat_encoder.special_token"] = (1, 1, 1, enc)
    shapes["stop_head.weight"] = (2, width)
    linear("feat_encoder.in_proj", enc, channels)
    linear("enc_to_lm_proj", width, enc)
    linear("fsq_layer.in_proj", fsq, width)
    linear("fsq_layer.out_proj", width, fsq)
    linear("fusion_concat_proj", width, 2 * width)
    linear("lm_to_dit_proj", dit, width)
    linear("res_to_dit_proj", dit, width)
    linear("stop_proj", width, width)
    linear("feat_decoder.estimator.in_proj", dit, channels)
    linear("feat_decoder.estimator.cond_proj", dit, channels)
    linear("feat_decoder.estimator.out_proj", channels, dit)
    for name in ("time_mlp.linear_1", "time_mlp.linear_2", "delta_time_mlp.linear_1", "delta_time_mlp.linear_2"):
        linear(f"feat_decoder.estimator.{name}", dit, dit)
    return shapes


def vae_shapes(config):
    vae = config["audio_vae_config"]
    latent, bins = vae["latent_dim"], len(vae["sr_bin_boundaries"]) + 1
    shapes = {"decoder.sr_bin_boundaries": (bins - 1,)}

    def conv(name, *shape, out=None):
        shapes.update({f"{name}.weight_v": shape, f"{name}.weight_g": (shape[0], 1, 1)})
        shapes[f"{name}.bias"] = (out or shape[0],)

    def snake(name, width):
        shapes[f"{name}.alpha"] = (1, width, 1)

    def units(block, numbers, width):
        for number in numbers:
            snake(f"{block}.{number}.block.0", width)
            conv(f"{block}.{number}.block.1", width, 1, 7)
            snake(f"{block}.{number}.block.2", width)
            conv(f"{block}.{number}.block.3", width, width, 1)

    conv("encoder.block.0", width := vae["encoder_dim"], 1, 7)
    for i, stride in enumerate(vae["encoder_rates"], 1):
        units(f"encoder.block.{i}.block", (0, 1, 2), width)
        snake(f"encoder.block.{i}.block.3", width)
        conv(f"encoder.block.{i}.block.4", 2 * width, width, 2 * stride)
        width *= 2
    conv("encoder.fc_mu", latent, width, 3)
    conv("encoder.fc_logvar", latent, width, 3)

    conv("decoder.model.0", latent, 1, 7)
    conv("decoder.model.1", width := vae["decoder_dim"], latent, 1)
    for i, stride in enumerate(vae["decoder_rates"], 2):
        shapes.update({f"decoder.sr_cond_model.{i}.{x}_embed.weight": (bins, width) for x in ("scale", "bias")})
        snake(f"decoder.model.{i}.block.0", width)
        conv(f"decoder.model.{i}.block.1", width, width // 2, 2 * stride, out=width // 2)
        units(f"decoder.model.{i}.block", (2, 3, 4), width := width // 2)
    snake("decoder.model.8", width)
    conv("decoder.model.9", 1, width, 7)
    return shapes


def _tensor(name, shape):
    """No gain is 1 and no bias 0, as those hide mistakes. NumPy's legacy generator gives the same values for ever."""
    noise = torch.from_numpy(np.random.RandomState(crc32(name.encode())).standard_normal(shape)).float()
    if name.endswith(("bias", "bias_embed.weight")):
        return 0.05 * noise
    if name.endswith(("norm.weight", "alpha", "scale_embed.weight")):
        return 1 + 0.2 * noise
    if name.endswith("weight_g"):
        return 0.6 + 0.1 * noise
    return noise if name.endswith(("embed_tokens.weight", "special_token")) else noise / math.sqrt(math.prod(shape[1:]))


def _tokenizer():
    """Built like the real one: BPE with byte fallback, no pre-tokenizer, and a BOS that the model is never given."""
    pieces = ["<unk>", "<s>", "</s>", *(STRUCTURAL.get(i, f"<|unused_{i}|>") for i in range(3, 105))]
    pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    pieces += ["▁", *string.ascii_letters, *string.digits, *string.punctuation, *"你好世界我们中国。"]
    # "▁中国" is split, as "中国" is a piece too; "▁我们" is not, as "我们" is none.
    merges = [("你", "好"), ("世", "界"), ("中", "国"), ("▁", "中国"), ("▁", "我"), ("▁我", "们")]
    merges += [("▁", letter) for letter in string.ascii_lowercase]
    merges += [(consonant, vowel) for consonant in "bcdfghlmnprstvw" for vowel in "aeiou"]
    vocabulary = {piece: i for i, piece in enumerate([*pieces, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", *STRUCTURAL.values()])
    return tokenizer


def write_lora(folder):
    """Beside the weights, on every layer that the makers' trainer can tune."""
    tunable = (
        r"((base_lm|residual_lm|feat_decoder)\..*\.[qkvo]_proj|(enc_to_lm|lm_to_dit|res_to_dit|fusion_concat)_proj)"
    )
    rng, factors = np.random.RandomState(0), {}
    for name, weight in sorted(load_file(folder / "model.safetensors").items()):
        if found := re.fullmatch(tunable + r"\.weight", name):
            for factor, shape in [("A", (2, weight.shape[1])), ("B", (len(weight), 2))]:
                factors[f"{found[1]}.lora_{factor}"] = torch.from_numpy(0.1 * rng.standard_normal(shape)).float()
    save_file(factors, folder / "lora_weights.safetensors")
    config = {"r": 2, "alpha": 3, "enable_lm": True, "enable_dit": True, "enable_proj": True}
    (folder / "lora_config.json").write_text(json.dumps({"base_model": "tiny", "lora_config": config}))
    return config
