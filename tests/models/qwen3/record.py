"""Records what the makers' package makes of the tiny checkpoints, through its own loader and `generate_*` calls.

It pins an old transformers. In a spare copy of the development environment, from the repository's root:

    pip install qwen-tts==0.1.1 peft==0.18.0
    python -m tests.models.qwen3.record
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from peft import PeftModel
from qwen_tts import Qwen3TTSModel
from safetensors.torch import load_file
from transformers import masking_utils
from transformers.models.mimi import modeling_mimi

from tests.models.qwen3 import cases, tiny


def load(name, root):
    folder = tiny.write_checkpoint(f"{root}/{name}", name)
    first = len(json.loads((folder / "vocab.json").read_text()))
    added = {index: {"content": token, "special": True} for index, token in enumerate(tiny.SPECIALS, first)}
    tokenizer = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    features = {"feature_extractor_type": "EncodecFeatureExtractor", "feature_size": 1, "sampling_rate": 24000}
    (folder / "speech_tokenizer/preprocessor_config.json").write_text(json.dumps(features))
    tts = Qwen3TTSModel.from_pretrained(str(folder), dtype=torch.float32)
    for model, path in ((tts.model, folder), (tts.model.speech_tokenizer.model, folder / "speech_tokenizer")):
        assert model.state_dict().keys() == load_file(path / "model.safetensors").keys()
    return tts


def speak(tts, turn, **settings):
    # At its limit it drops the last frame.
    settings |= {"language": turn.language[1], "max_new_tokens": cases.MAX_FRAMES + 1}
    settings["non_streaming_mode"] = not turn.is_live
    if turn.preset:
        return tts.generate_custom_voice(turn.text, turn.preset, instruct=turn.description, **settings)
    if turn.description:
        return tts.generate_voice_design(turn.text, turn.description, **settings)
    voice = {
        "ref_audio": (cases.voice_clip(), 24000),
        "ref_text": turn.transcript,
        "x_vector_only_mode": not turn.transcript,
    }
    return tts.generate_voice_clone(turn.text, **voice, **settings)


def spy(owner, name, calls):
    method = getattr(owner, name)

    def recorded(*args, **kwargs):
        calls.append((kwargs, method(*args, **kwargs)))
        return calls[-1][1]

    return patch.object(owner, name, recorded)


def record_turn(tts, turn):
    whole, talker, logits = [], [], []
    heads = [tts.model.talker.codec_head, *tts.model.talker.code_predictor.lm_head]
    hooks = [head.register_forward_hook(lambda _module, _args, out: logits.append(out[0, -1, :2048])) for head in heads]
    with spy(tts.model, "generate", whole), spy(tts.model.talker, "generate", talker):
        (samples,), _ = speak(tts, turn, do_sample=False, subtalker_dosample=False)
    for hook in hooks:
        hook.remove()
    frames = whole[0][1][0][0].numpy()
    return {
        "inputs": talker[0][0]["inputs_embeds"][0].numpy(),
        "frames": frames,
        "logits": torch.stack(logits[: frames.size]).view(*frames.shape, -1)[..., :: cases.LOGIT_STRIDE].numpy(),
        "samples": samples[:: cases.SAMPLE_STRIDE],
    }


def record_sampling(tts, turn):
    """The distribution of every draw, by the checkpoint's own settings. The likeliest code is taken from each."""
    shares = []

    def likeliest(probabilities, num_samples):
        shares.append(probabilities[0, :2048].tolist() + probabilities[0, 2150:2151].tolist())
        assert abs(sum(shares[-1]) - 1) < 1e-5
        return probabilities.argmax(1, keepdim=True)

    with patch.object(torch, "multinomial", likeliest):
        speak(tts, turn)
    steps = [shares[16 * step : 16 * step + 16] for step in range(cases.SAMPLED_STEPS)]
    return {"first": np.float32([step[0] for step in steps]), "rest": np.float32([step[1:] for step in steps])}


def record_codec(tts):
    codec = tts.model.speech_tokenizer
    parts = {"samples": codec.model.decoder(torch.from_numpy(cases.codes().T[None]))[0, 0, :: cases.SAMPLE_STRIDE]}
    # This transformers keeps Mimi's window only under FlashAttention, which the makers advise, and a CPU lacks.
    with patch.object(modeling_mimi, "create_causal_mask", masking_utils.create_sliding_window_causal_mask):
        for length in cases.CLIP_LENGTHS:
            (voice,) = tts.create_voice_clone_prompt((cases.clip(length), 24000), "words")
            parts |= {f"codes{length}": voice.ref_code, f"vector{length}": voice.ref_spk_embedding}
    return {key: x.numpy() for key, x in parts.items()}


def record_tuned(root):
    """With the adapter left unmerged, and the speaker put in place as the trainers' own inference does."""
    tts, adapter = load("1.7B-Base", root), tiny.write_adapter(Path(root, "adapter"), Path(root, "1.7B-Base"))
    model, (speaker,) = tts.model, load_file(adapter / "speaker_embedding.safetensors").values()
    PeftModel.from_pretrained(model, adapter)
    model.talker.model.codec_embedding.weight[3000] = speaker
    model.config.talker_config.spk_id["mine"], model.config.talker_config.spk_is_dialect["mine"] = 3000, False
    model.tts_model_type, model.supported_speakers = "custom_voice", ["mine"]
    return {"frames": record_turn(tts, cases.TUNED)["frames"]}


@torch.inference_mode()
def main():
    with TemporaryDirectory() as root:
        models = {name: load(name, root) for name in {turn.model for turn in cases.TURNS.values()}}
        parts = {name: record_turn(models[turn.model], turn) for name, turn in cases.TURNS.items()}
        sampled = cases.TURNS[cases.SAMPLED]
        parts |= {
            "sampling": record_sampling(models[sampled.model], sampled),
            "codec": record_codec(models["1.7B-Base"]),
            "tuned": record_tuned(root),
        }
    np.savez_compressed(cases.RECORDED, **{f"{part}.{key}": x for part in parts for key, x in parts[part].items()})


if __name__ == "__main__":
    main()
