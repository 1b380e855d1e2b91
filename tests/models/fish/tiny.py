"""A small random S2-Pro in the hub's layout. Names and shapes are listed here apart from the loader, to check it."""

import json
import math
from pathlib import Path
from zlib import crc32

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from streamtts.models import registry

SPECIALS = ["endoftext", "im_start", "im_end", "pad", "phoneme_start", "phoneme_end", "text", "voice", "audio_start"]
# Whole tokens, in byte-level spelling. Those with newlines (Ċ) show where a prompt was cut into pieces.
WORDS = ["ĊĊ", ".ĊĊ", ":Ċ", "system", "user", "Ġthe", "Ġto", "Ġtext", "Ġspeech", "Speech", "Text", "convert"]
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LAYER = {
    "dim": 64,
    "intermediate_size": 96,
    "n_head": 4,
    "n_local_heads": 2,
    "head_dim": 32,
    "n_layer": 2,
    "rope_base": 1000000,
    "norm_eps": 1e-6,
    "attention_qkv_bias": False,
    "attention_o_bias": False,
}
CODEC = {"encoder": 4, "latent": 128, "decoder": 64, "frame_layers": 2, "latent_layers": 1}


def write_checkpoint(folder) -> Path:
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = make_tokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    token = tokenizer.token_to_id
    slow = {"vocab_size": tokenizer.get_vocab_size() + 2, "max_seq_len": 2048, "tie_word_embeddings": True}
    fast = {"vocab_size": 4096, "max_seq_len": 11, "tie_word_embeddings": False, "num_codebooks": 10, "text_dim": 64}
    config = {
        "model_type": "fish_qwen3_omni",
        "eos_token_id": token("<|im_end|>"),
        "semantic_start_token_id": token("<|semantic:0|>"),
        "semantic_end_token_id": token("<|semantic:4095|>"),
        "text_config": LAYER | slow | {"model_type": "fish_qwen3", "attention_qk_norm": True},
        "audio_decoder_config": LAYER | fast | {"model_type": "fish_qwen3_audio_decoder", "attention_qk_norm": False},
    }
    (folder / "config.json").write_text(json.dumps(config))

    tensors = {name: random_tensor(name, shape).bfloat16() for name, shape in model_shapes(config).items()}
    # Makes the end likely enough to come within seconds, and unlikely straight after the prompt's last token.
    table = tensors["text_model.model.embeddings.weight"]
    table[token("<|im_end|>")] = -2 * table[token("<|voice|>")]
    files = {name: f"model-0000{1 + index % 2}-of-00002.safetensors" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensors[name] for name in files if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))

    codec = {name: random_tensor(name, shape) for name, shape in codec_shapes(**CODEC).items()}
    for module in ("encoder.block.4.block.5", "quantizer.pre_module", "quantizer.post_module"):
        codec[f"{module}.freqs_cis"] = torch.zeros(4, 32, 2, dtype=torch.bfloat16)
        codec[f"{module}.causal_mask"] = torch.ones(4, 4, dtype=torch.bool)
    torch.save(codec, folder / "codec.pth")
    return folder


def load(folder, **placement):
    checkpoint = registry.find(str(folder))
    vars(checkpoint).update(placement)
    return registry.build(checkpoint)


def make_tokenizer():
    vocabulary, merges = sorted(pre_tokenizers.ByteLevel.alphabet()), [("Ċ", "Ċ"), (".", "ĊĊ")]
    merges += [(word[:n], word[n]) for word in WORDS[2:] for n in range(1, len(word))]
    merges = list(dict.fromkeys(merges))
    vocabulary += [left + right for left, right in merges]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(vocabulary)}, merges))
    tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.ByteLevel()
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated"), to_bytes])
    tokenizer.add_special_tokens([f"<|{name}|>" for name in SPECIALS])
    tokenizer.add_tokens([f"<|semantic:{code}|>" for code in range(4096)])
    return tokenizer


def random_tensor(name, shape):
    """Gains and scales are random too, as their usual starting values would hide mistakes."""
    noise = torch.from_numpy(np.random.RandomState(crc32(name.encode())).standard_normal(shape)).float()
    if name.endswith("bias"):
        return noise * 0.05
    if name.endswith(("gamma", "original0", "weight_g")):
        return noise * 0.1 + 0.5
    if len(shape) == 1 or name.endswith("alpha"):
        return noise * 0.2 + 1
    if name.endswith(("embeddings.weight", "output.weight")):
        return noise * 0.5
    return noise / math.sqrt(math.prod(shape[1:]))


def stack_shapes(prefix, layers, width, ffn, q, kv, extras):
    layer = {
        "attention.wqkv.weight": (q + 2 * kv, width),
        "attention.wo.weight": (width, q),
        "feed_forward.w1.weight": (ffn, width),
        "feed_forward.w3.weight": (ffn, width),
        "feed_forward.w2.weight": (width, ffn),
        "attention_norm.weight": (width,),
        "ffn_norm.weight": (width,),
    }
    shapes = {f"{prefix}.layers.{i}.{name}": shape for i in range(layers) for name, shape in (layer | extras).items()}
    return shapes | {f"{prefix}.norm.weight": (width,)}


def model_shapes(config):
    def stack(prefix, part, extras):
        q, kv = part["n_head"] * part["head_dim"], part["n_local_heads"] * part["head_dim"]
        return stack_shapes(prefix, part["n_layer"], part["dim"], part["intermediate_size"], q, kv, extras)

    slow = config["text_config"]
    return {
        **stack("text_model.model", slow, {f"attention.{x}_norm.weight": (slow["head_dim"],) for x in "qk"}),
        **stack("audio_decoder", config["audio_decoder_config"], {}),
        "text_model.model.embeddings.weight": (slow["vocab_size"], slow["dim"]),
        "audio_decoder.codebook_embeddings.weight": (40960, slow["dim"]),
        "audio_decoder.embeddings.weight": (4096, slow["dim"]),
        "audio_decoder.output.weight": (4096, slow["dim"]),
    }


def codec_shapes(encoder, latent, decoder, frame_layers, latent_layers):
    shapes = {}

    def plain(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    def conv(name, *shape, transposed=False):
        shapes[f"{name}.conv.parametrizations.weight.original0"] = (shape[0], 1, 1)
        shapes[f"{name}.conv.parametrizations.weight.original1"] = shape
        shapes[f"{name}.conv.bias"] = (shape[1 if transposed else 0],)

    def snake_conv(parent, index, *shape, transposed=False):
        shapes[f"{parent}.{index}.alpha"] = (1, shape[0 if transposed else 1], 1)
        conv(f"{parent}.{index + 1}", *shape, transposed=transposed)

    def units(parent, indexes, width):
        for index in indexes:
            snake_conv(f"{parent}.{index}.block", 0, width, width, 7)
            snake_conv(f"{parent}.{index}.block", 2, width, width, 1)

    def transformer(name, layers, width):
        scales = {"attention_layer_scale.gamma": (width,), "ffn_layer_scale.gamma": (width,)}
        shapes.update(stack_shapes(name, layers, width, 3 * width, width, width, scales))

    conv("encoder.block.0", encoder, 1, 7)
    for i, stride in enumerate((2, 4, 8, 8)):
        units(f"encoder.block.{i + 1}.block", (0, 1, 2), encoder << i)
        snake_conv(f"encoder.block.{i + 1}.block", 3, 2 * encoder << i, encoder << i, 2 * stride)
    transformer("encoder.block.4.block.5", latent_layers, 16 * encoder)
    snake_conv("encoder.block", 5, latent, 16 * encoder, 3)

    transformer("quantizer.pre_module", frame_layers, latent)
    transformer("quantizer.post_module", frame_layers, latent)
    for stage in ("downsample.0", "downsample.1", "upsample.0", "upsample.1"):
        plain(f"quantizer.{stage}.0.conv", latent, latent, 2)
        plain(f"quantizer.{stage}.1.dwconv.conv", latent, 1, 7)
        plain(f"quantizer.{stage}.1.norm", latent)
        plain(f"quantizer.{stage}.1.pwconv1", 4 * latent, latent)
        plain(f"quantizer.{stage}.1.pwconv2", latent, 4 * latent)
        shapes[f"quantizer.{stage}.1.gamma"] = (latent,)
    for group, count, size in (("semantic_quantizer", 1, 4096), ("quantizer", 9, 1024)):
        for book in (f"quantizer.{group}.quantizers.{i}" for i in range(count)):
            shapes[f"{book}.codebook.weight"] = (size, 8)
            for name, out, into in ((f"{book}.in_proj", 8, latent), (f"{book}.out_proj", latent, 8)):
                shapes |= {f"{name}.weight_g": (out, 1, 1), f"{name}.weight_v": (out, into, 1), f"{name}.bias": (out,)}

    conv("decoder.model.0", decoder, latent, 7)
    for i, stride in enumerate((8, 8, 4, 2)):
        snake_conv(f"decoder.model.{i + 1}.block", 0, decoder >> i, decoder >> i + 1, 2 * stride, transposed=True)
        units(f"decoder.model.{i + 1}.block", (2, 3, 4), decoder >> i + 1)
    snake_conv("decoder.model", 5, 1, decoder >> 4, 7)
    return shapes
