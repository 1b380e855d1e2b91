"""A small random Higgs in the hub's layout. The layout is spelled out here, apart from the loader that it tests."""

import json
import math
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

TEXT_TABLE = "tied.embedding.text_embedding.weight"
AUDIO_TABLE = "tied.embedding.modality_embeddings.0.embedding.weight"
CODEC = "tied.embedding.modality_embeddings.0.model."
HEADS = {"tied.head.text_head.weight": TEXT_TABLE, "tied.head.modality_heads.0.weight": AUDIO_TABLE}
STRIDES = (8, 5, 4, 2, 3)

# The released tokenizer's own tokens, in its order.
ADDED = """asr streaming_asr tts streaming_tts audio_cont_txt audio audio_end text text_end eoc user assistant system
await_audio ref_audio ref_text emotion:elation emotion:amusement emotion:enthusiasm emotion:determination emotion:pride
emotion:contentment emotion:affection emotion:relief emotion:contemplation emotion:confusion emotion:surprise
emotion:awe emotion:longing emotion:arousal emotion:anger emotion:fear emotion:disgust emotion:bitterness
emotion:sadness emotion:shame emotion:helplessness env:music env:noise style:singing style:shouting style:whispering
sfx:cough sfx:laughter sfx:crying sfx:screaming sfx:burping sfx:humming sfx:sigh sfx:sniff sfx:sneeze
prosody:speed_very_slow prosody:speed_slow prosody:speed_fast prosody:speed_very_fast prosody:pitch_low
prosody:pitch_high prosody:pause prosody:long_pause chatml prosody:expressive_high prosody:expressive_low"""
SPECIALS = [f"<|{name}|>" for name in ("endoftext", *ADDED.split())]

CONFIG = {
    "model_type": "higgs_multimodal_qwen3",
    "architectures": ["HiggsMultimodalQwen3ForConditionalGeneration"],
    "audio_token_id": -100,
    "audio_encoder_config": {"encoder_type": "discrete", "num_codebooks": 8, "vocab_size": 1026, "out_dim": 64},
    "text_config": {
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "vocab_size": 384,
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "intermediate_size": 128,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 32768,
        "rope_parameters": {"rope_theta": 1000000, "rope_type": "default"},
    },
}


class CodecSize(NamedTuple):
    decoder: int
    encoder: int
    acoustic: int
    codebook: int
    hubert: int
    hubert_convs: int
    hubert_ffn: int
    hubert_layers: int


TINY_CODEC = CodecSize(128, 2, 16, 8, 48, 16, 64, 2)
FULL_CODEC = CodecSize(1024, 64, 256, 64, 768, 512, 3072, 12)


def write_checkpoint(folder) -> Path:
    """Sampled segments have at least 8 frames and mostly stop within 75; a few, and greedy ones, may reach the cap."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    tokenizer().save(str(folder / "tokenizer.json"))
    save_file(tensors(), folder / "model.safetensors")
    # Like the released index, this one leaves out the two heads that the file holds.
    index = {name: "model.safetensors" for name in layout(CONFIG, TINY_CODEC) if name not in HEADS}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    return folder


def tokenizer():
    """Byte-level BPE like Qwen's, with a few merges."""
    merges = [tuple(pair) for pair in ("Ġt", "he", "Ġa", "in", "er", "on", "re", "ou", "Ġw", "<|", "|>", "ĠĠ")]
    merges += [("Ġt", "he"), ("in", "g")]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    made = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    made.normalizer = normalizers.NFC()
    words = pre_tokenizers.Split(Regex(r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+"), "isolated")
    made.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    made.add_special_tokens(SPECIALS)
    return made


def tensors():
    made = {name: _random(name, shape) for name, shape in layout(CONFIG, TINY_CODEC).items()}
    _make_it_stop(made)
    made[CODEC + "acoustic_decoder.conv2.weight"] *= 0.025  # a speaking level
    made |= {head: made[table] for head, table in HEADS.items()}
    return {name: torch.from_numpy(values).to(torch.bfloat16) for name, values in made.items()}


def _random(name, shape):
    noise = np.random.RandomState(crc32(name.encode())).standard_normal(shape)  # a stream that NumPy never changes
    if name.endswith("alpha"):  # trained ones are small, and some are negative
        return 0.3 + 0.3 * noise
    if name.endswith("bias"):
        return 0.05 * noise
    if len(shape) == 1 or name.endswith("original0"):
        return 1 + 0.2 * noise
    if name in (TEXT_TABLE, AUDIO_TABLE):
        return 0.25 * noise
    fan_in = 2 * shape[0] if "conv_t1" in name else math.prod(shape[1:])
    return noise * (0.5 if "res_unit" in name else 1) / math.sqrt(fan_in)


def _make_it_stop(made):
    """Sets aside two hidden dimensions: one bars EOC after text and during the delay, the other favours it later."""
    for name, values in made.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            values[:2] = 0
            values *= 0.3  # the last row outweighs the prompt, so the chance of stopping is much the same for any text
    audio, gain = made[AUDIO_TABLE].reshape(8, 1026, -1), made["body.norm.weight"]
    gain[::2] *= -1  # or else the tied head would only repeat its input
    gain *= 0.4
    gain[:2] = -8, 4
    made[TEXT_TABLE][:, :2] = 2, 0
    audio[..., :2] = 0, 0.125
    audio[:, 1024:, :2] = 0
    audio[7, 1024, 0] = 2
    audio[0, 1025] = 0
    audio[0, 1025, :2] = 2, 0.6875


def layout(config, codec):
    """The shape of every tensor, by name."""
    text = config["text_config"]
    width, ffn, dim = text["hidden_size"], text["intermediate_size"], text["head_dim"]
    q, kv = text["num_attention_heads"] * dim, text["num_key_value_heads"] * dim
    layer = {"self_attn.q_proj": (q, width), "self_attn.k_proj": (kv, width), "self_attn.v_proj": (kv, width)}
    layer |= {"self_attn.o_proj": (width, q), "self_attn.q_norm": (dim,), "self_attn.k_norm": (dim,)}
    layer |= {"mlp.gate_proj": (ffn, width), "mlp.up_proj": (ffn, width), "mlp.down_proj": (width, ffn)}
    layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    shapes = {TEXT_TABLE: (text["vocab_size"], width), AUDIO_TABLE: (8208, width), "body.norm.weight": (width,)}
    shapes |= {head: shapes[table] for head, table in HEADS.items()}
    for index in range(text["num_hidden_layers"]):
        shapes |= {f"body.layers.{index}.{name}.weight": shape for name, shape in layer.items()}
    return shapes | {CODEC + name: shape for name, shape in codec_layout(codec).items()}


def codec_layout(size):
    wide = size.acoustic + size.hubert
    shapes = _biased("fc", wide, wide) | _biased("fc1", size.hubert, wide) | _biased("fc2", size.acoustic, wide)
    for book in (f"quantizer.quantizers.{index}" for index in range(8)):
        shapes |= _biased(f"{book}.project_in", size.codebook, wide)
        shapes |= _biased(f"{book}.project_out", wide, size.codebook)
        shapes |= {f"{book}.codebook.{name}": (1024, size.codebook) for name in ("embed", "embed_avg")}
        shapes |= {f"{book}.codebook.inited": (1,), f"{book}.codebook.cluster_size": (1024,)}
    for name in ("encoder_semantic.conv", "decoder_semantic.conv1", "decoder_semantic.conv2"):
        shapes[f"{name}.weight"] = (size.hubert, size.hubert, 3)
    for block in (f"{side}_semantic.conv_blocks.{index}" for side in ("encoder", "decoder") for index in range(2)):
        shapes |= _biased(f"{block}.conv", size.hubert, size.hubert, 3)
        for unit in (f"{block}.res_units.{index}" for index in range(2)):
            shapes[f"{unit}.conv1.weight"] = (size.hubert, size.hubert, 3)
            shapes[f"{unit}.conv2.weight"] = (size.hubert, size.hubert, 1)
    return shapes | _dac(size) | {f"semantic_model.{name}": shape for name, shape in _hubert(size).items()}


def _dac(size):
    shapes = _biased("acoustic_decoder.conv1", size.decoder, size.acoustic, 7)
    shapes |= _biased("acoustic_encoder.conv1", size.encoder, 1, 7)
    for index, stride in enumerate(STRIDES):
        up, down = f"acoustic_decoder.block.{index}", f"acoustic_encoder.block.{index}"
        wide, narrow = size.decoder >> index, size.encoder << index
        shapes |= {f"{up}.conv_t1.weight": (wide, wide // 2, 2 * stride), f"{up}.conv_t1.bias": (wide // 2,)}
        shapes |= {f"{up}.snake1.alpha": (1, wide, 1), f"{down}.snake1.alpha": (1, narrow, 1)}
        shapes |= _biased(f"{down}.conv1", 2 * narrow, narrow, 2 * stride)
        for block, width in ((up, wide // 2), (down, narrow)):
            for unit in (f"{block}.res_unit{number}" for number in (1, 2, 3)):
                shapes |= _biased(f"{unit}.conv1", width, width, 7) | _biased(f"{unit}.conv2", width, width, 1)
                shapes |= {f"{unit}.snake{number}.alpha": (1, width, 1) for number in (1, 2)}
    shapes["acoustic_decoder.snake1.alpha"] = (1, size.decoder // 32, 1)
    shapes["acoustic_encoder.snake1.alpha"] = (1, size.encoder * 32, 1)
    shapes |= _biased("acoustic_decoder.conv2", 1, size.decoder // 32, 7)
    return shapes | _biased("acoustic_encoder.conv2", size.acoustic, size.encoder * 32, 3)


def _hubert(size):
    width, channels = size.hubert, size.hubert_convs
    shapes = {
        f"feature_extractor.conv_layers.{index}.conv.weight": (channels, channels if index else 1, taps)
        for index, taps in enumerate((10, 3, 3, 3, 3, 2, 2))
    }
    shapes |= _biased("feature_extractor.conv_layers.0.layer_norm", channels)
    shapes |= _biased("feature_projection.layer_norm", channels)
    shapes |= _biased("feature_projection.projection", width, channels) | _biased("encoder.layer_norm", width)
    shapes |= {"masked_spec_embed": (width,), "encoder.pos_conv_embed.conv.bias": (width,)}
    shapes["encoder.pos_conv_embed.conv.parametrizations.weight.original0"] = (1, 1, 128)
    shapes["encoder.pos_conv_embed.conv.parametrizations.weight.original1"] = (width, width // 16, 128)
    for layer in (f"encoder.layers.{index}" for index in range(size.hubert_layers)):
        for name in ("q", "k", "v", "out"):
            shapes |= _biased(f"{layer}.attention.{name}_proj", width, width)
        shapes |= _biased(f"{layer}.layer_norm", width) | _biased(f"{layer}.final_layer_norm", width)
        shapes |= _biased(f"{layer}.feed_forward.intermediate_dense", size.hubert_ffn, width)
        shapes |= _biased(f"{layer}.feed_forward.output_dense", width, size.hubert_ffn)
    return shapes


def _biased(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
