"""Small random Qwen3-TTS models in the hub's layout.

The loader says which tensors they need. That is checked twice: record.py has the makers' package load these files,
and test_loading.py holds the same list, at full size, to the released files' fingerprints.
"""

import json
import math
from pathlib import Path
from unittest.mock import patch
from zlib import crc32

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tokenizers.pre_tokenizers import ByteLevel

from streamtts.models import registry
from streamtts.models.checkpoint import MODEL, Checkpoint
from streamtts.models.layers.weights import Weights
from streamtts.models.qwen3 import config as released
from streamtts.models.qwen3.family import CODEC_FILE

# Whole tokens, in byte-level spelling. Some can only arise, or only not, under the right split pattern.
WORDS = ["assistant", "user", "Ġthe", "Ġto", "Ġvoice", "'s", "ĊĊ", ".Ċ", "12", "Ã©"]
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tts_pad>", "<tts_text_bos>", "<tts_text_eod>"]
STACK = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 16}
SPEAKER = {"enc_channels": [16, 16, 16, 16, 48], "enc_attention_channels": 8, "enc_se_channels": 8}
CODEC = released.CODEC | {
    "model_type": "qwen3_tts_tokenizer_12hz",
    "decoder_config": released.CODEC["decoder_config"]
    | STACK
    | {"num_key_value_heads": 4, "codebook_dim": 16, "latent_dim": 24, "decoder_dim": 32, "sliding_window": 9},
    "encoder_config": released.CODEC["encoder_config"]
    | STACK
    | {"num_key_value_heads": 4, "num_filters": 4, "sliding_window": 40, "codebook_dim": 8}
    | {"vector_quantization_hidden_dimension": 8, "upsample_groups": 32},
}
# No two alike, so that none can stand in for another unnoticed.
GENERATION = {"temperature": 0.9, "top_k": 50, "top_p": 0.95, "repetition_penalty": 1.05}
GENERATION |= {"subtalker_temperature": 0.7, "subtalker_top_k": 6, "subtalker_top_p": 0.9}


def write_checkpoint(folder, name="1.7B-Base") -> Path:
    folder = Path(folder)
    (folder / "speech_tokenizer").mkdir(parents=True, exist_ok=True)
    config = make_config(name, write_tokenizer(folder))
    for file, content in {"": config, "generation_": GENERATION, "speech_tokenizer/": CODEC}.items():
        (folder / f"{file}config.json").write_text(json.dumps(content))

    model = {name: random_tensor(name, shape).bfloat16() for name, shape in shapes(config, CODEC, 16, 8)[MODEL].items()}
    # A few first codes, and the end, are far likelier than the rest, so that codes repeat and segments stop. The
    # control tokens are likelier still, and must never be drawn.
    head, end = model["talker.codec_head.weight"], config["talker_config"]["codec_eos_token_id"]
    head[12:2048] *= 0.3
    head[2048:] *= 2
    head[end] *= 0.5
    save_file(model, folder / MODEL)
    codec = shapes(config | {"tts_model_type": "base"}, CODEC, 16, 8)[CODEC_FILE]
    save_file({name: random_tensor(name, shape) for name, shape in codec.items()}, folder / CODEC_FILE)
    return folder


def load(folder, **placement):
    checkpoint = registry.find(str(folder))
    vars(checkpoint).update(placement)
    return registry.build(checkpoint)


def write_tokenizer(folder):
    """Gives the id of the first special token."""
    merges = list(dict.fromkeys((word[:n], word[n]) for word in WORDS for n in range(1, len(word))))
    vocabulary = sorted(ByteLevel.alphabet()) + [left + right for left, right in merges]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(vocabulary)}))
    (folder / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in [("#version:", "0.2"), *merges]), "utf-8")
    return len(vocabulary)


def make_config(name, first_special):
    config, stack = released.released(name), STACK | {"num_key_value_heads": 2}
    talker, width = config["talker_config"], 48 if name.startswith("1.7B") else 32
    config["talker_config"] = {"spk_id": {}, "spk_is_dialect": {}, **talker, **stack} | {
        "hidden_size": width,
        "text_vocab_size": first_special + len(SPECIALS),
        "text_hidden_size": 40,
        "num_code_groups": 16,
        "rope_scaling": {"interleaved": True, "mrope_section": [4, 2, 2], "rope_type": "default"},
        "code_predictor_config": talker["code_predictor_config"] | stack | {"num_code_groups": 16},
    }
    marks = enumerate(["im_start", "im_end", "tts_pad", "tts_bos", "tts_eos"], first_special + 1)
    config |= {f"{mark}_token_id": token for token, mark in marks}
    return config | {"speaker_encoder_config": SPEAKER | {"enc_dim": width}}


def shapes(config, codec_config, speaker_channels=512, speaker_narrow=128):
    """The tensors of each file: those that the loader takes, and those of a Base model's codec that it leaves."""
    checkpoint = Checkpoint("", config, None, torch.device("meta"))
    checkpoint.json = lambda file, default: codec_config if file.startswith("speech") else default

    def shape(weights, name, size):
        if weights.prefix.startswith("speaker"):
            return (speaker_channels if name.startswith("blocks.0") else speaker_narrow,)
        return (size,)

    with patch.object(Weights, "shape", shape):
        registry.build(checkpoint)
    files = {file: dict(weights.seen) for file, weights in checkpoint.opened.items()}
    if config["tts_model_type"] == "base":
        files[CODEC_FILE] |= unused_shapes(codec_config["decoder_config"], codec_config["encoder_config"])
    return files


def unused_shapes(decoder, encoder):
    width, entry = decoder["codebook_dim"], encoder["codebook_dim"]
    unused = {f"decoder.quantizer.rvq_{group}.input_proj.weight": (width // 2, width, 1) for group in ("first", "rest")}
    for group, books in (("semantic", 1), ("acoustic", 31)):
        prefix = f"encoder.quantizer.{group}_residual_vector_quantizer"
        unused[f"{prefix}.output_proj.weight"] = (encoder["hidden_size"], entry, 1)
        for index in range(books):
            book = {"initialized": (1,), "cluster_usage": (2048,), "embed_sum": (2048, entry)}
            unused |= {f"{prefix}.layers.{index}.codebook.{name}": shape for name, shape in book.items()}
    return unused


def random_tensor(name, shape):
    """Gains, scales and usages are random too, as their usual starting values would hide mistakes."""
    noise = torch.from_numpy(np.random.RandomState(crc32(name.encode())).standard_normal(shape)).float()
    if name.endswith("bias"):
        return noise * 0.05
    if name.endswith(("alpha", "beta")):
        return noise * 0.3
    if name.endswith(("gamma", "scale", "usage")):
        return noise * 0.1 + 0.7
    if len(shape) == 1:
        return noise * 0.2 + 1
    if "embed" in name:
        return noise * 0.3
    # The decoder's samples should mostly stay within its clamp, and the encoders should not forget their input.
    gain = (
        0.55 if name.startswith("decoder.decoder") else 1.4 if name.startswith(("speaker", "encoder.encoder.")) else 1
    )
    return noise * gain / math.sqrt(math.prod(shape[1:]))


def write_adapter(folder, model):
    """In PEFT's form, on both transformers of the Base model in `model`, with a speaker named `mine`."""
    folder.mkdir()
    tensors, factors = load_file(model / MODEL), {}
    for name, weight in tensors.items():
        if name.endswith(("q_proj.weight", "down_proj.weight")):
            for factor, shape in [("A", (2, weight.shape[1])), ("B", (len(weight), 2))]:
                key = f"base_model.model.{name.removesuffix('.weight')}.lora_{factor}.weight"
                factors[key] = 0.3 * random_tensor(key, shape)
    save_file(factors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 3, "target_modules": ["q_proj", "down_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text(json.dumps({"talker_config": {"spk_id": {"mine": 3000}}}))
    speaker = random_tensor("embedding", (1, tensors["talker.codec_head.weight"].shape[1]))[0]
    save_file({"target_speaker_embedding": speaker}, folder / "speaker_embedding.safetensors")
    return folder
