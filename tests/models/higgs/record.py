"""Records what sglang-omni, vllm-omni and transformers make of the tiny checkpoint.

    pip install --no-deps --ignore-requires-python --target REFS sglang-omni==0.1.9 vllm-omni==0.30.0 torchaudio==2.11.1
    find REFS/torchaudio -name '*.so' -delete    # they need CUDA, and resampling does not need them
    PYTHONPATH=REFS python -m tests.models.higgs.record

Recorded with transformers 5.27.1. It ends by comparing the codec at full size, which is too large to record.
"""

import json
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from unittest import mock

import numpy as np
import torch
from transformers import HiggsAudioV2TokenizerConfig, HiggsAudioV2TokenizerModel, PreTrainedTokenizerFast

from streamtts.models.checkpoint import Checkpoint
from streamtts.models.layers.weights import random_tensor
from streamtts.models.registry import build
from tests.models.higgs import cases, tiny
from tests.models.higgs.drive import qwen3

SGLANG = "sglang_omni.models.higgs_tts"


def bare_import(name):
    """Imports a module without running its parent packages, which want SGLang, vLLM and a GPU."""
    root, *parts = name.split(".")
    folder = Path(PathFinder.find_spec(root).origin).parent
    for depth in range(len(parts)):
        package = ".".join([root, *parts[:depth]])
        sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(folder.joinpath(*parts[:depth]))]
    return import_module(name)


for unneeded in ("platforms", "platforms.device_graph", "utils.checkpoint", "models.higgs_tts.reset_kernels"):
    sys.modules[f"sglang_omni.{unneeded}"] = mock.MagicMock()
for unneeded in ("audio", "base", "resource_connector"):
    sys.modules[f"sglang_omni.preprocessing.{unneeded}"] = mock.MagicMock()
sys.modules["sglang.srt.layers.sampler"] = mock.MagicMock()
sampler, modeling, utils, audio_codec, text_tokenizer = (
    bare_import(f"{SGLANG}.{name}") for name in ("sampler", "modeling", "utils", "audio_codec", "text_tokenizer")
)
codec_delay = bare_import("sglang_omni.utils.codec_delay")
vllm = bare_import("vllm_omni.model_executor.models.higgs_audio_v3.higgs_audio_v3_tokenizer")


def codec_model(size=None):
    config = json.loads((Path(audio_codec.__file__).parent / "configs/higgs_audio_v2_tokenizer.json").read_text())
    if size:
        config["codebook_dim"] = size.codebook
        config["acoustic_model_config"].update(
            decoder_hidden_size=size.decoder, encoder_hidden_size=size.encoder, hidden_size=size.acoustic
        )
        config["semantic_model_config"].update(
            hidden_size=size.hubert,
            conv_dim=[size.hubert_convs] * 7,
            intermediate_size=size.hubert_ffn,
            num_hidden_layers=size.hubert_layers,
        )
    config["semantic_model_config"]["mask_time_prob"] = 0.05  # makes masked_spec_embed exist; only training uses it
    return HiggsAudioV2TokenizerModel(HiggsAudioV2TokenizerConfig(**config)).eval()


def record_codec(tensors):
    with torch.device("meta"):
        yield "codec_layout", cases.digest({name: value.shape for name, value in codec_model().state_dict().items()})
    model = codec_model(tiny.TINY_CODEC)
    model.load_state_dict({k.removeprefix(tiny.CODEC): v for k, v in tensors.items() if k.startswith(tiny.CODEC)})
    codec, features = audio_codec.HiggsAudioCodec(model, device=torch.device("cpu")), []
    model.fc.register_forward_hook(lambda module, inputs, output: features.append(output[0]))
    for count in cases.DECODED_FRAMES:
        yield f"audio_{count}", codec.decode(torch.from_numpy(cases.codes(count)))
    for length in cases.CLIP_LENGTHS:
        yield f"codes_{length}", codec.encode_reference(cases.clip(length))
        yield f"features_{length}", features.pop()
    yield "resampled", audio_codec.torchaudio.functional.resample(cases.clip(1000), 24000, 16000)


def record_requests(tensors):
    tokenizer, body = PreTrainedTokenizerFast(tokenizer_object=tiny.tokenizer()), qwen3(tensors)
    embed, head = modeling.HiggsFusedMultiTextEmbedding(8, 1026, 64), modeling.HiggsFusedMultiTextHead(8, 1026, 64)
    embed.weight.copy_(tensors[tiny.AUDIO_TABLE])
    head.weight.copy_(tensors["tied.head.modality_heads.0.weight"])

    for index, (text, transcript, count) in enumerate(cases.PROMPTS):
        frames = torch.from_numpy(cases.codes(count))
        delayed = utils.apply_delay_pattern(frames) if count else frames
        voice = {"num_ref_tokens": len(delayed), "reference_text": transcript}
        ids = text_tokenizer.HiggsTokenizerAdapter(tokenizer).build_prompt(text, **voice)
        assert ids == vllm.HiggsAudioV3TokenizerAdapter(tokenizer).build_prompt(text, **voice)
        assert not count or torch.equal(delayed, vllm.apply_delay_pattern(frames))
        yield from ((f"ids_{index}", ids), (f"delayed_{index}", delayed))

        ids = torch.tensor(ids)
        inputs = body.embed_tokens(ids.clamp_min(0))
        inputs[ids < 0] = embed(delayed)
        state, rows = sampler.HiggsSamplerState(8), []
        while not state.generation_done and len(rows) < 40:
            logits = head.generate(body(inputs_embeds=inputs[None]).last_hidden_state[:, -1])[0]
            rows.append(sampler.step(logits, state, temperature=0))
            inputs = torch.cat([inputs, embed(rows[-1])[None]])
        yield f"greedy_{index}", torch.stack(rows)

    with mock.patch.object(torch.Tensor, "multinomial", lambda chances, num_samples: chances):
        yield "chances", sampler.sample_independent(head.generate(cases.hidden())[0], **cases.SAMPLING)


def record_scripts():
    for end in cases.ENDS:
        state, logits = sampler.HiggsSamplerState(8), torch.eye(1026)[cases.script(end)]
        rows = torch.stack([sampler.step(row, state, temperature=0) for row in logits if not state.generation_done])
        yield from ((f"rows_{end}", rows), (f"frames_{end}", codec_delay.reverse_delay_pattern(rows)))


def compare_full_size_codec():
    ours, theirs = build(Checkpoint("random", tiny.CONFIG, None)), codec_model()
    for name, value in theirs.state_dict().items():
        value.copy_(random_tensor(tiny.CODEC + name, value.shape, value.device))
    codes = theirs.encode(cases.clip(40123)[None, None]).audio_codes
    assert torch.equal(ours.encode(cases.clip(40123)), codes[0].T)
    audio = ours.codec.decode(codes.mT).values.mT
    torch.testing.assert_close(audio, theirs.decode(codes).audio_values, atol=1e-6, rtol=0)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    tensors = tiny.tensors()
    records = dict([*record_codec(tensors), *record_requests(tensors), *record_scripts()])
    np.savez_compressed(cases.RECORDED, **{name: np.asarray(value) for name, value in records.items()})
    compare_full_size_codec()
