"""Writes the trained model as a Higgs v3 checkpoint folder."""

import json
from pathlib import Path

import lm
import torch
from codec import CODEBOOKS, STACK, Quantizer
from data import AUDIO_VOCAB, PAD, SPECIALS, TEXT_BASE, TEXT_VOCAB
from safetensors.torch import save_file
from teacher import SAMPLE_RATE, Teacher
from tokenizers import Regex, Tokenizer, models, normalizers
from torch import Tensor

AUDIO = "tied.embedding.modality_embeddings.0."
CONFIG = {
    "model_type": "higgs_multimodal_qwen3",
    "audio_token_id": -100,
    "text_config": {
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "vocab_size": len(TEXT_VOCAB),
        "hidden_size": lm.WIDTH,
        "num_hidden_layers": lm.LAYERS,
        "intermediate_size": lm.FFN,
        "num_attention_heads": lm.HEADS,
        "num_key_value_heads": lm.KV_HEADS,
        "head_dim": lm.HEAD_DIM,
        "rms_norm_eps": lm.EPS,
        "hidden_act": "silu",
        "attention_bias": False,
        "max_position_embeddings": 768,
        "rope_parameters": {"rope_theta": lm.ROPE_THETA, "rope_type": "default"},
    },
    "audio_encoder_config": {
        "encoder_type": "discrete",
        "num_codebooks": CODEBOOKS,
        "vocab_size": AUDIO_VOCAB,
        "out_dim": lm.WIDTH,
        "tie_word_embeddings": True,
        "use_delay_pattern": True,
    },
    "codec_config": {"type": "rvq_hifigan", "sample_rate": SAMPLE_RATE, "samples_per_frame": 256 * STACK},
}


def lm_tensors(model: lm.Model) -> dict[str, Tensor]:
    table = model.table()
    tensors = {
        AUDIO + "embedding.weight": table[:TEXT_BASE],
        "body.norm.weight": model.gain,
        "tied.embedding.text_embedding.weight": table[TEXT_BASE:PAD],
    }
    for index, block in enumerate(model.blocks):
        q, k, v = block.qkv.split([n * lm.HEAD_DIM for n in (lm.HEADS, lm.KV_HEADS, lm.KV_HEADS)])
        gate, up = block.gate_up.chunk(2)
        parts = {
            "self_attn.q_proj": q,
            "self_attn.k_proj": k,
            "self_attn.v_proj": v,
            "self_attn.o_proj": block.out,
            "self_attn.q_norm": block.q_gain,
            "self_attn.k_norm": block.k_gain,
            "mlp.gate_proj": gate,
            "mlp.up_proj": up,
            "mlp.down_proj": block.down,
            "input_layernorm": block.gain_1,
            "post_attention_layernorm": block.gain_2,
        }
        tensors |= {f"body.layers.{index}.{name}.weight": value for name, value in parts.items()}
    return {name: value.bfloat16() for name, value in tensors.items()}


def codec_tensors(quantizer: Quantizer, teacher: Teacher) -> dict[str, Tensor]:
    tensors = {"codebooks": quantizer.codebooks, "project.weight": quantizer.basis, "project.bias": quantizer.mean}
    tensors |= {f"decoder.{name}": value for name, value in teacher.dec.state_dict().items()}
    return {f"{AUDIO}model.{name}": value.half() for name, value in tensors.items()}


def tokenizer() -> Tokenizer:
    result = Tokenizer(models.BPE({token: i for i, token in enumerate(TEXT_VOCAB)}, merges=[]))
    result.normalizer = normalizers.Sequence(
        [
            normalizers.NFKD(),
            normalizers.StripAccents(),
            normalizers.Lowercase(),
            normalizers.Replace("\u2019", "'"),
            normalizers.Replace(Regex(r"\s+"), " "),
        ]
    )
    result.add_special_tokens(SPECIALS)
    return result


@torch.no_grad()
def export(folder: Path, model: lm.Model, quantizer: Quantizer, teacher: Teacher, voices: dict[str, dict]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = lm_tensors(model) | codec_tensors(quantizer, teacher)
    total, written, files = sum(t.nbytes for t in tensors.values()), 0, {}
    for name, value in tensors.items():
        files[name] = f"model-{3 * written // total + 1:05}-of-00003.safetensors"
        written += value.nbytes
    for file in set(files.values()):
        save_file({n: t.cpu().contiguous() for n, t in tensors.items() if files[n] == file}, folder / file)
    index = {"metadata": {"total_size": total}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1))
    (folder / "config.json").write_text(json.dumps(CONFIG, indent=2))
    (folder / "voices.json").write_text(json.dumps(voices, separators=(",", ":")))
    tokenizer().save(str(folder / "tokenizer.json"))
