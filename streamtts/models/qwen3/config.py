"""The released config files, cut down to the keys that are read. Random weights are built from these."""

from typing import Any

Config = dict[str, Any]

# Codes in a frame, and entries in each of their codebooks.
BOOKS, CODES = 16, 2048

HUB_IDS = tuple(
    f"Qwen/Qwen3-TTS-12Hz-{name}"
    for name in ("1.7B-CustomVoice", "1.7B-Base", "1.7B-VoiceDesign", "0.6B-CustomVoice", "0.6B-Base")
)
# fmt: off
LANGUAGE_IDS = {
    "english": 2050, "german": 2053, "spanish": 2054, "chinese": 2055, "japanese": 2058, "french": 2061,
    "korean": 2064, "russian": 2069, "italian": 2070, "portuguese": 2071,
}
SPEAKER_IDS = {
    "ryan": 3061, "aiden": 2861, "vivian": 3065, "serena": 3066, "uncle_fu": 3010, "eric": 2875, "dylan": 2878,
    "ono_anna": 2873, "sohee": 2864,
}
# fmt: on
PRESETS = {
    "codec_language_id": LANGUAGE_IDS | {"sichuan_dialect": 2062, "beijing_dialect": 2074},
    "spk_id": SPEAKER_IDS,
    "spk_is_dialect": dict.fromkeys(SPEAKER_IDS, False) | {"eric": "sichuan_dialect", "dylan": "beijing_dialect"},
}
STACK = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rope_theta": 1000000,
    "rms_norm_eps": 1e-6,
}
TALKER = STACK | {
    "num_hidden_layers": 28,
    "max_position_embeddings": 32768,
    "vocab_size": 3072,
    "text_vocab_size": 151936,
    "text_hidden_size": 2048,
    "codec_pad_id": 2148,
    "codec_bos_id": 2149,
    "codec_eos_token_id": 2150,
    "codec_think_id": 2154,
    "codec_nothink_id": 2155,
    "codec_think_bos_id": 2156,
    "codec_think_eos_id": 2157,
    "codec_language_id": LANGUAGE_IDS,
    "code_predictor_config": STACK | {"num_hidden_layers": 5},
}
GENERATION_FILE = "generation_config.json"
GENERATION: Config = {
    "temperature": 0.9,
    "top_k": 50,
    "top_p": 1.0,
    "repetition_penalty": 1.05,
    "subtalker_temperature": 0.9,
    "subtalker_top_k": 50,
    "subtalker_top_p": 1.0,
}
CODEC = {
    "output_sample_rate": 24000,
    "decoder_config": {
        "codebook_dim": 512,
        "latent_dim": 1024,
        "decoder_dim": 1536,
        "hidden_size": 512,
        "intermediate_size": 1024,
        "num_hidden_layers": 8,
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "head_dim": 64,
        "sliding_window": 72,
        "rope_theta": 10000,
        "rms_norm_eps": 1e-5,
        "upsampling_ratios": [2, 2],
        "upsample_rates": [8, 5, 4, 3],
    },
    "encoder_config": {
        "num_filters": 64,
        "upsampling_ratios": [8, 6, 5, 4],
        "hidden_size": 512,
        "intermediate_size": 2048,
        "num_hidden_layers": 8,
        "num_attention_heads": 8,
        "head_dim": 64,
        "sliding_window": 250,
        "rope_theta": 10000,
        "norm_eps": 1e-5,
        "codebook_dim": 256,
    },
}


def released(hub_id: str) -> Config:
    size, variant = hub_id.split("-")[-2:]
    larger = {"hidden_size": 2048, "intermediate_size": 6144} if size == "1.7B" else {}
    return {
        "model_type": "qwen3_tts",
        "tts_model_type": {"Base": "base", "CustomVoice": "custom_voice", "VoiceDesign": "voice_design"}[variant],
        "tts_model_size": "1b7" if larger else "0b6",
        "im_start_token_id": 151644,
        "im_end_token_id": 151645,
        "tts_pad_token_id": 151671,
        "tts_bos_token_id": 151672,
        "tts_eos_token_id": 151673,
        "talker_config": TALKER | larger | (PRESETS if variant == "CustomVoice" else {}),
    }
