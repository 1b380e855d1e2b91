"""Records what the makers' package does with the tiny checkpoint, into recorded.npz. From the repository's root:

pip install --no-deps --target /tmp/voxcpm voxcpm==2.0.3 einops
PYTHONPATH=/tmp/voxcpm python -m tests.models.voxcpm.record

It also needs transformers and pydantic.
"""

import importlib
import itertools
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import LlamaTokenizerFast  # noqa: F401  (it must load before the stand-ins below exist)

from streamtts.models.voxcpm.config import FULL_CONFIG
from tests.models.voxcpm import cases, tiny


def load(folder):
    # The package uses these two only to read audio files, and the clip here is an array.
    sys.modules["librosa"] = mock.Mock(load=lambda path, sr, mono: (cases.clip(), sr))
    sys.modules["torchaudio"] = mock.Mock()
    tts = importlib.import_module("voxcpm").VoxCPM(str(folder), enable_denoiser=False, optimize=False, device="cpu")
    # Its own loading is not strict.
    vae = torch.load(folder / "audiovae.pth")["state_dict"]
    tensors = load_file(folder / "model.safetensors") | {f"audio_vae.{name}": vae[name] for name in vae}
    tts.tts_model.load_state_dict(tensors, strict=True)
    return tts


def speak(tts, case, seed, clip_path, streams=True, **limits):
    """Speaks a case through the public API, with known noise. Gives the prompt, the cap, the patches and the audio."""
    model, steps, patches = tts.tts_model, itertools.count(), []

    def noise(size, **_):
        return torch.special.ndtri(cases.uniform(seed, next(steps))).view(1, 4, 64).transpose(1, 2).contiguous()

    voice = {"reference_wav_path": clip_path} if case.has_clip else {}
    if case.transcript and not case.description:
        voice |= {"prompt_wav_path": clip_path, "prompt_text": case.transcript}
    text = importlib.import_module("voxcpm.cli").build_final_text(case.text, case.description)
    with (
        model.feat_decoder.register_forward_hook(lambda module, inputs, patch: patches.append(patch[0].T)),
        mock.patch("torch.randn", noise),
        mock.patch.object(model, "_inference", wraps=model._inference) as inference,
    ):
        generate = tts.generate_streaming if streams else lambda *args, **options: [tts.generate(*args, **options)]
        audio = np.concatenate(list(generate(text, retry_badcase=False, **voice, **limits)))
    ids, _, features, is_audio = (tensor[0] for tensor in inference.call_args.args)
    return {
        "ids": ids.masked_fill(is_audio == 1, -1),
        "prompt_patches": features[is_audio == 1],
        "cap": inference.call_args.kwargs["max_len"],
        "patches": torch.stack(patches),
        "audio": audio,
    }


def time_inputs(model):
    """What the time MLP is given at each call of the solver when the model is in bfloat16, as released."""
    seen, solver = [], model.feat_decoder.bfloat16()
    plan, previous = torch.zeros(1, 2 * tiny.CONFIG["dit_config"]["hidden_dim"]), torch.zeros(1, 64, 4)
    with solver.estimator.time_mlp.register_forward_hook(lambda module, inputs, _: seen.append(inputs[0][0].float())):
        solver(mu=plan.bfloat16(), n_timesteps=10, patch_size=4, cond=previous.bfloat16(), cfg_value=2.0)
    return torch.stack(seen)


def full_size_digests():
    """Of the names and shapes that the package builds at the released size."""
    module = importlib.import_module("voxcpm.model.voxcpm2")
    lm = tiny.CONFIG["lm_config"] | FULL_CONFIG["lm_config"]
    lm["rope_scaling"] = lm["rope_scaling"] | {"type": "longrope", "long_factor": [1.0] * 64}
    dit = tiny.CONFIG["dit_config"] | FULL_CONFIG["dit_config"]
    config = module.VoxCPMConfig(**FULL_CONFIG | {"lm_config": lm, "dit_config": dit})
    with torch.device("meta"), mock.patch.object(module.MiniCPMModel, "setup_cache"):
        vae = module.AudioVAEV2(config.audio_vae_config)
        model = module.VoxCPM2Model(config, mock.Mock(vocab={}), vae, device="cpu")
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items() if not name.startswith("audio_vae.")}
    return [cases.digest(shapes), cases.digest({name: tensor.shape for name, tensor in vae.state_dict().items()})]


def tuned_patches(folder):
    config = importlib.import_module("voxcpm.model.voxcpm2").LoRAConfig(**tiny.write_lora(folder))
    tts = sys.modules["voxcpm"].VoxCPM(
        str(folder), enable_denoiser=False, optimize=False, device="cpu", lora_config=config
    )
    loaded, skipped = tts.load_lora(str(folder))
    assert not skipped and len(loaded) == len(tts.get_lora_state_dict())
    return speak(tts, cases.CASES["plain"], 0, "", min_len=cases.STEPS, max_len=cases.STEPS)["patches"]


def record(folder):
    tts, path, recorded = load(tiny.write_checkpoint(folder)), str(folder / "config.json"), {}
    for name, case in cases.CASES.items():
        spoken = speak(tts, case, 0, path, min_len=cases.STEPS, max_len=cases.STEPS)
        recorded |= {f"{name}.{key}": spoken[key] for key in ("ids", "prompt_patches", "patches")}
    with mock.patch.object(sys.modules["librosa"], "load", lambda path, sr, mono: (cases.clip(cases.LONG_CLIP), sr)):
        for name in ("clone", "transcribed_clone"):
            spoken = speak(tts, cases.CASES[name], 0, path, streams=False, min_len=3, max_len=3)
            recorded[f"{name}.audio"] = spoken["audio"][::7]
    for steps, guidance in cases.SOLVERS:
        spoken = speak(tts, cases.CASES["plain"], 0, path, max_len=1, inference_timesteps=steps, cfg_value=guidance)
        recorded[f"solver{steps}.patches"] = spoken["patches"]
    recorded["caps"] = [speak(tts, cases.CASES[name], 0, path)["cap"] for name in ("plain", "chinese")]
    recorded["lengths"] = [len(speak(tts, cases.CASES["plain"], seed, path)["patches"]) for seed in cases.STOP_SEEDS]
    # Every seventh sample: 7 shares no factor with a stride, so each phase of each layer is seen.
    recorded["decoded"] = tts.tts_model.audio_vae.decode(cases.latents().flatten(0, 1).T[None])[0, 0, ::7]
    recorded["bfloat16_time_inputs"] = time_inputs(tts.tts_model)
    recorded["full_size_digests"] = full_size_digests()
    recorded["tuned.patches"] = tuned_patches(folder)
    return {key: np.asarray(value) for key, value in recorded.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, torch.no_grad():
        np.savez_compressed(Path(__file__).with_name("recorded.npz"), **record(Path(temporary)))
