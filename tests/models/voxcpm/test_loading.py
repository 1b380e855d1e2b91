import hashlib
import json
import math
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from streamtts.link.errors import StartupError
from streamtts.models.layers.conv import Chunk, StreamState
from streamtts.models.registry import build, find
from streamtts.ops.reference import Clock
from tests.models.voxcpm import cases, tiny
from tests.models.voxcpm.driver import RECORDED, last_hidden, rows_for


@pytest.fixture(scope="module")
def full_size():
    checkpoint = find("openbmb/VoxCPM2", random_weights=True)
    checkpoint = replace(checkpoint, device=torch.device("meta"), dtype=torch.bfloat16, codec_dtype=torch.float16)
    return checkpoint, build(checkpoint)


def test_full_size_names_and_shapes_are_the_released_models(full_size):
    checkpoint, _ = full_size
    model, vae = checkpoint.weights().seen, checkpoint.weights("audiovae.pth").seen
    unused = {"weight_v": (64, 2048, 3), "weight_g": (64, 1, 1), "bias": (64,)}
    vae = vae | {f"encoder.fc_logvar.{name}": unused[name] for name in unused} | {"decoder.sr_bin_boundaries": (3,)}
    assert [cases.digest(model), cases.digest(vae)] == RECORDED["full_size_digests"].tolist()

    def fingerprint(shapes, dtype):
        lines = (
            f"{name}\t{'I32' if 'boundaries' in name else dtype}\t{','.join(map(str, shapes[name]))}"
            for name in sorted(shapes)
        )
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()

    # Of the released files, as kadirnar/voicehub publishes them.
    assert fingerprint(model, "BF16") == "15bc490a125ea08b0f8412d728bfd19ad2bbce753cda5dc9e7bc2ff667dce7c7"
    assert fingerprint(vae, "F32") == "64c34273a67acc37eac2bbda68f2f98126c780774a7075b9f67326bd2b387bb9"

    def parameters(shapes, prefix=""):
        return sum(math.prod(shape) for name, shape in shapes.items() if name.startswith(prefix))

    assert (len(model), len(vae), parameters(model)) == (577, 312, 2_290_004_544)
    parts = [parameters(model, prefix) for prefix in ("base_lm", "residual_lm", "feat_encoder", "feat_decoder")]
    assert parts == [150_421_504 + 1_321_322_496, 377_522_176, 207_711_232, 212_040_768]
    assert [round(parameters(vae, half) / 1e6, 1) for half in ("encoder", "decoder")] == [48.4, 45.8]


def test_what_graphs_capture_never_reads_a_value(full_size):
    """A meta tensor has none, so a host sync or a data-dependent shape would raise."""
    _, family = full_size
    with torch.device("meta"):
        inputs, uniform = torch.empty(3, family.lm.input_width, dtype=torch.bfloat16), torch.empty(2, family.lm.draws)
        clock = Clock(*torch.empty(4, 2, dtype=torch.int32), 1)
    hidden = last_hidden(family, inputs).expand(2, family.lm.hidden_width)
    step = family.lm.step(hidden, rows_for(uniform))
    assert (step.next_input.shape, step.next_input.dtype) == ((2, family.lm.input_width), torch.bfloat16)
    state = StreamState(1)
    assert family.codec.decode(step.frame[:, None], Chunk(state, clock)).values.shape == (2, 7680, 1)
    assert (len(state.tails), sum(tail.numel() for tail in state.tails.values())) == (26, 161_856)


@pytest.mark.parametrize(
    ("file", "name", "tensor", "cause"),
    [
        ("model", "feat_decoder.estimator.delta_time_mlp.linear_1.bias", None, "lacks tensor"),
        ("model", "stop_head.bias", torch.zeros(2), "unknown tensors"),
        ("model", "feat_encoder.encoder.layers.0.self_attn.q_proj.weight", torch.zeros(32, 32), "has shape"),
        ("vae", "encoder.fc_mu.weight_g", None, "lacks tensor"),
        ("vae", "decoder.model.2.block.2.linear.weight_v", torch.zeros(1), "unknown tensors"),
        ("vae", "decoder.model.2.block.1.weight_g", torch.zeros(64, 1, 1), "has shape"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, file, name, tensor, cause):
    def edited(tensors):
        return {key: value.clone() for key, value in (tensors | {name: tensor}).items() if value is not None}

    tiny.write_checkpoint(tmp_path)
    if file == "model":
        save_file(edited(load_file(tmp_path / "model.safetensors")), tmp_path / "model.safetensors")
    else:
        torch.save(
            {"state_dict": edited(torch.load(tmp_path / "audiovae.pth")["state_dict"])}, tmp_path / "audiovae.pth"
        )
    with pytest.raises(StartupError, match=cause) as error:
        build(find(str(tmp_path)))
    assert name in str(error.value)


@pytest.mark.parametrize("file", ["model.safetensors", "audiovae.pth", "tokenizer.json"])
def test_a_missing_file_is_named(tmp_path, file):
    (tiny.write_checkpoint(tmp_path) / file).unlink()
    with pytest.raises(StartupError, match=f"has no file {file}"):
        build(find(str(tmp_path)))


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("lm_config", "use_mup", True),
        ("lm_config", "no_rope", True),
        ("lm_config", "max_position_embeddings", 4096),
        ("dit_config", "dit_mean_mode", True),
    ],
)
def test_a_switch_that_would_change_the_arithmetic_is_refused(tmp_path, section, key, value):
    config = tiny.CONFIG | {section: tiny.CONFIG[section] | {key: value}}
    (tiny.write_checkpoint(tmp_path) / "config.json").write_text(json.dumps(config))
    with pytest.raises(StartupError, match=key):
        build(find(str(tmp_path)))
