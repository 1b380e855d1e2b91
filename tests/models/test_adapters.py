"""LoRA adapters, against peft's own merge. The families' tests hold what their makers' loaders make of theirs."""

import json
import pickle
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from streamtts.config.pipeline import PipelineConfig
from streamtts.link.errors import StartupError
from streamtts.models import registry
from streamtts.models.qwen3.tuning import SPEAKER_FILE, TABLE
from tests.models.fish import tiny as fish
from tests.models.higgs import tiny as higgs
from tests.models.qwen3 import tiny as qwen3
from tests.models.qwen3.tiny import random_tensor

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def write_adapter(folder, shapes, **config):
    """In PEFT's form, of rank 2."""
    folder.mkdir(exist_ok=True)
    factors = {
        f"base_model.model.{module}.lora_{factor}.weight": random_tensor(module + factor, shape)
        for module, (out, into) in shapes.items()
        for factor, shape in [("A", (2, into)), ("B", (out, 2))]
    }
    save_file(factors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 4} | config))
    return folder


def stored(folder):
    return {name: x for file in folder.glob("model*.safetensors") for name, x in load_file(file).items()}


def modules_of(tensors):
    """A torch model with these tensors' names, for peft to wrap."""
    root = torch.nn.Module()
    for name, tensor in tensors.items():
        *path, leaf, kind = name.split(".")
        if tensor.dim() == 2 and kind == "weight":
            parent = root
            for part in path:
                if not hasattr(parent, part):
                    parent.add_module(part, torch.nn.Module())
                parent = getattr(parent, part)
            layer = (
                torch.nn.Embedding(*tensor.shape)
                if "embedding" in name
                else torch.nn.Linear(*tensor.shape[::-1], bias=False)
            )
            layer.weight.data = tensor.float()
            parent.add_module(leaf, layer)
    return root


def tuned(model, adapter=None, **keys):
    return registry.find_tuned(PipelineConfig(model=str(model), adapter=adapter and str(adapter), **keys))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {
        name: module.write_checkpoint(tmp_path_factory.mktemp(name))
        for name, module in [("qwen3", qwen3), ("higgs", higgs)]
    }


@pytest.mark.parametrize(
    ("model", "wrapped", "options"),
    [
        ("higgs", "body.", {}),
        ("qwen3", "", {}),
        (
            "qwen3",
            "talker.",
            {"use_rslora": True, "rank_pattern": {"v_proj": 3}, "alpha_pattern": {"layers.1.mlp.up_proj": 5}},
        ),
        ("qwen3", "", {"target_modules": ["q_proj", "text_embedding"], "modules_to_save": ["codec_head"]}),
    ],
)
def test_the_merged_weights_are_pefts(models, tmp_path, model, wrapped, options):
    import peft

    torch.manual_seed(0)
    base = {name.removeprefix(wrapped): x for name, x in stored(models[model]).items() if name.startswith(wrapped)}
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": PROJECTIONS} | options)
    trained = peft.get_peft_model(modules_of(base), config)
    for parameter in trained.parameters():
        if parameter.requires_grad:
            parameter.data = 0.1 * torch.randn_like(parameter)
    trained.save_pretrained(tmp_path, save_embedding_layers=False)
    expected, checkpoint = trained.merge_and_unload().state_dict(), tuned(models[model], tmp_path)
    registry.build(checkpoint)
    assert sum(not tensor.equal(base[name].float()) for name, tensor in expected.items()) >= 4
    for name, tensor in expected.items():
        torch.testing.assert_close(checkpoint.weights().stored[wrapped + name]().float(), tensor)


def test_adapter_scale_multiplies_it_before_fp8_rounds_the_sum(models, tmp_path):
    base = stored(models["higgs"])[name := "body.layers.0.mlp.down_proj.weight"].float()
    adapter = write_adapter(tmp_path, {"layers.0.mlp.down_proj": base.shape})
    whole, third = (tuned(models["higgs"], adapter, adapter_scale=scale) for scale in (1, 0.3))
    third.fp8 = True
    expected = base + 0.3 * (whole.weights().stored[name]() - base)
    matrix = registry.build(third).lm.stacks[0].layers[0].down
    assert (
        (matrix.weight.float() * matrix.scale.view(-1, 1) - expected).norm()
        < 0.04 * expected.norm()
        < (base - expected).norm()
    )


@pytest.mark.parametrize(
    ("key", "names", "voice"),
    [
        ("target_speaker_embedding", {"Mine": 3000}, "Mine"),
        ("embedding", None, "custom"),
        ("embedding_3001", None, "custom_3001"),
    ],
)
def test_qwens_speaker_row_becomes_the_default_voice(models, tmp_path, key, names, voice):
    table = stored(models["qwen3"])[TABLE]
    write_adapter(tmp_path, {"talker.codec_head": table.shape})
    save_file({key: (vector := torch.arange(table.shape[1]).float())}, tmp_path / SPEAKER_FILE)
    if names:
        (tmp_path / "config.json").write_text(json.dumps({"talker_config": {"spk_id": names}}))
    family = registry.build(tuned(models["qwen3"], tmp_path))
    assert list(family.voices) == [voice, "default"] and family.voices["default"].preset == voice
    prompt = family.lm.prompt("Hi.", family.voices["default"], "")
    assert any(
        row.equal(vector) for row in family.lm.embed(torch.from_numpy(prompt.tokens * [0, *[1] * 16] - [1, *[0] * 16]))
    )


def test_higgs_audio_table_is_taken_from_the_trainers_own_file(models, tmp_path):
    table = registry.build(tuned(models["higgs"])).lm.audio_table + 1
    write_adapter(tmp_path, {"layers.0.mlp.up_proj": stored(models["higgs"])["body.layers.0.mlp.up_proj.weight"].shape})
    torch.save(
        {"audio_embedding": {"weight": table}, "audio_head": {"weight": table}}, tmp_path / "higgs_v3_audio_modules.pt"
    )
    assert registry.build(tuned(models["higgs"], tmp_path)).lm.audio_table.equal(table)


@pytest.mark.parametrize(
    ("shapes", "config", "named"),
    [
        ({"layers.0.mlp.sideways": (4, 4)}, {}, "mlp.sideways.weight .* no such tensor"),
        ({"layers.0.mlp.up_proj": (4, 4)}, {}, r"up_proj.weight as \[4, 4\], but the model's is"),
        ({}, {"use_dora": True}, "use_dora"),
        ({}, {"peft_type": "LOHA"}, "peft_type: LOHA"),
        ({}, {"init_lora_weights": "pissa"}, "pissa"),
        ({}, {}, "no LoRA tensors"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused_by_name(models, tmp_path, shapes, config, named):
    with pytest.raises(StartupError, match=named):
        tuned(models["higgs"], write_adapter(tmp_path, shapes, **config))


def test_a_pickle_runs_no_code_and_an_adapter_with_no_config_is_not_guessed_at(models, tmp_path):
    class Bomb:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "lora_weights.ckpt").write_bytes(pickle.dumps(Bomb(), 2))
    with pytest.raises(StartupError, match=r"needs lora_config\.json"):
        tuned(models["higgs"], tmp_path)
    (tmp_path / "lora_config.json").write_text("{}")
    with pytest.raises(StartupError, match="UnpicklingError"):
        tuned(models["higgs"], tmp_path)
    assert not (tmp_path / "ran").exists()


def test_s2_pro_takes_no_adapter_but_loads_the_folder_that_its_makers_merge_writes(tmp_path):
    released, merged = fish.write_checkpoint(tmp_path / "released"), tmp_path / "merged"
    with pytest.raises(StartupError, match=r"merge_lora\.py"):
        tuned(released, write_adapter(tmp_path / "adapter", {}))
    merged.mkdir()
    renames = {"text_model.model.": "", "audio_decoder.codebook_": "codebook_", "audio_decoder.": "fast_"}
    tensors = {
        next(name.replace(old, new) for old, new in renames.items() if old in name): x
        for name, x in stored(released).items()
    }
    torch.save(tensors, merged / "model.pth")
    config = json.loads((released / "config.json").read_text())["text_config"]
    config |= {f"fast_{key}": value for key, value in fish.LAYER.items()} | {"n_fast_layer": 2, "model_type": "dual_ar"}
    (merged / "config.json").write_text(
        json.dumps(config | {"scale_codebook_embeddings": True, "norm_fastlayer_input": True})
    )
    shutil.copy(released / "tokenizer.json", merged)
    with pytest.raises(StartupError, match="copy in S2-Pro's own"):
        fish.load(merged)
    shutil.copy(released / "codec.pth", merged)
    assert fish.load(merged).lm.frame_table.equal(fish.load(released).lm.frame_table)
