"""Records what two outside implementations of S2-Pro make of the tiny checkpoint.

mlx-audio gives the prompts, both decoders and the sampler; vllm-omni gives the codec. In a spare copy of the
development environment, from the repository's root:

    pip install 'mlx[cpu]==0.32.5'
    pip install --no-deps mlx-audio==0.6.5 vllm-omni==0.30.0
    python -m tests.models.fish.record
"""

import json
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import mlx.core as mx
import numpy as np
import torch
from mlx_audio.tts.models.fish_qwen3_omni import fish_speech as mlx_fish
from mlx_audio.tts.models.fish_qwen3_omni.config import ModelConfig

from tests.models.fish import cases, tiny

DRAWS, DRAWS_AT_ONCE = 6000, 1000


def load_model(folder):
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    model = mlx_fish.Model(ModelConfig.from_dict(json.loads((folder / "config.json").read_text())))
    tensors = {name: x for file in folder.glob("*.safetensors") for name, x in mx.load(str(file)).items()}
    model.load_weights([(name, x.astype(mx.float32)) for name, x in model.sanitize(tensors).items()], strict=True)
    reference = mx.array(cases.codes(6).T[None]), mx.array([6])
    codec = SimpleNamespace(encode=lambda _: reference, decode=lambda *_: (mx.zeros((1, 1, 9)), mx.array([9])))
    # Its own codec is fixed at full size, and has no part in what is recorded here.
    loader = SimpleNamespace(from_pretrained=lambda _: codec)
    sys.modules["mlx_audio.codec.models.fish_s1_dac"] = SimpleNamespace(DAC=loader)
    return mlx_fish.Model.post_load_hook(model, folder)


def allowed_tokens(model):
    config = model.config
    return [*range(config.semantic_start_token_id, config.semantic_end_token_id + 1), config.eos_token_id]


def spy(owner, name, calls):
    method = vars(owner)[name]

    def recorded(self, x, *args, **kwargs):
        calls.append((np.array(x), method(self, x, *args, **kwargs)))
        return calls[-1][1]

    return patch.object(owner, name, recorded)


def record_turn(model, text, transcript):
    slow, fast, network = [], [], mlx_fish.DualARTransformer
    voice = {} if transcript is None else {"ref_audio": mx.zeros(9), "ref_text": transcript}
    with spy(network, "__call__", slow), spy(network, "fast_forward_cached", fast):
        list(model.generate(text, **voice, top_k=1, max_tokens=cases.MAX_STEPS))
    frames = np.array([x[0, 1:, 0] for x, _ in slow[1:]])
    logits = np.array([np.array(out.logits)[0, -1, allowed_tokens(model)] for _, out in slow])
    fast_logits = np.array([np.array(out)[0] for _, out in fast]).reshape(len(frames), 10, -1)[:, 1:]
    return {
        "prompt": slow[0][0][0, 0],
        "frames": frames,
        "slow": logits[:, :: cases.LOGIT_STRIDE],
        "fast": fast_logits[..., :: cases.LOGIT_STRIDE],
        "stopped": len(frames) < cases.MAX_STEPS,
    }


def record_sampling(model, temperature, top_k, top_p, repeats):
    hidden, network, allowed = mx.array(cases.hidden_state()), model.model, allowed_tokens(model)
    logits = network.embeddings.as_linear(hidden)
    fast_logits = network.fast_forward(hidden, mx.array([[cases.SEMANTIC_CODE]]))
    recent = np.argsort(-np.array(logits)[0, allowed])[:repeats]
    windows = [[allowed[code] for code in recent]] * DRAWS_AT_ONCE
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    semantic, fast = [], []
    for _ in range(DRAWS // DRAWS_AT_ONCE):
        semantic += model._sample_semantic_batch(mx.repeat(logits, DRAWS_AT_ONCE, 0), windows, **settings).tolist()
        fast += mlx_fish._sample_logits(mx.repeat(fast_logits, DRAWS_AT_ONCE, 0), **settings).tolist()
    return {
        "recent": recent,
        "semantic": np.bincount(semantic, minlength=logits.shape[1])[allowed] / DRAWS,
        "fast": np.bincount(fast, minlength=4096) / DRAWS,
    }


def import_codec(module):
    """The parent packages would import vLLM, which the codec does not need."""
    parts = ["vllm_omni", "model_executor", "models", "fish_speech"]
    if "vllm_omni" not in sys.modules:
        root = Path(find_spec("vllm_omni").origin).parents[1]
        for depth in range(1, len(parts) + 1):
            package = sys.modules[".".join(parts[:depth])] = ModuleType(parts[depth - 1])
            package.__path__ = [str(root.joinpath(*parts[:depth]))]
    return import_module(".".join([*parts, module]))


@torch.no_grad()
def record_codec(folder):
    dac, size = import_codec("dac_modules"), tiny.CODEC
    with torch.device("meta"):
        full = import_codec("dac_utils").build_dac_codec()
    width = size["latent"]
    config = dac.ModelArgs(n_layer=size["frame_layers"], n_head=width // 64, dim=width, intermediate_size=3 * width)
    pre, post = (dac.WindowLimitedTransformer(config, width, full.quantizer.post_module.window_size) for _ in "ab")
    codec = dac.DAC(
        encoder_dim=size["encoder"],
        latent_dim=width,
        decoder_dim=size["decoder"],
        quantizer=dac.DownsampleResidualVectorQuantize(width, pre_module=pre, post_module=post),
        encoder_transformer_layers=[0, 0, 0, size["latent_layers"]],
        transformer_general_config=dac.ModelArgs,
    ).eval()
    codec.load_state_dict(torch.load(folder / "codec.pth") | dict(codec.named_buffers()), strict=True)
    latents = []
    pre.register_forward_hook(lambda _module, _args, out: latents.append(out[0].T))
    samples, _ = codec.decode(torch.from_numpy(cases.long_codes().T), torch.tensor([0]))
    return {
        "samples": samples[0, 0, :: cases.SAMPLE_STRIDE].numpy(),
        "codes": codec.encode(torch.from_numpy(cases.long_clip())[None])[0][0].T.numpy(),
        "latents": latents[0][:, :: cases.LATENT_STRIDE].numpy(),
        "fingerprint": cases.fingerprint({name: x.shape for name, x in full.named_parameters()}, "F32"),
    }


def main():
    mx.random.seed(0)
    with TemporaryDirectory() as temporary:
        folder = tiny.write_checkpoint(temporary)
        model = load_model(folder)
        parts = {"codec": record_codec(folder)}
        parts |= {name: record_turn(model, *turn) for name, turn in cases.TURNS.items()}
        parts |= {f"sampling{i}": record_sampling(model, *case) for i, case in enumerate(cases.SAMPLINGS)}
    np.savez_compressed(cases.RECORDED, **{f"{part}.{key}": x for part in parts for key, x in parts[part].items()})


if __name__ == "__main__":
    main()
