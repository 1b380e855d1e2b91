import logging
import math
import shutil
from fractions import Fraction

import pytest
import torch
from safetensors.torch import load_file, save_file

from streamtts.link.errors import StartupError
from streamtts.models import registry
from streamtts.models.checkpoint import MODEL
from streamtts.models.family import Rows
from streamtts.models.layers.conv import Chunk, StreamState
from streamtts.ops.reference import Clock
from tests.models.fish import cases, tiny

# Of the released files' headers, as kadirnar/voicehub records it.
HEADER_SHA256 = "7080b1c9b5d5e95589a1efa18db19616170d7e35664e2e4e7f744bbf7180adad"
SHARD = "model-00001-of-00002.safetensors"
TRANSPOSED_GAIN = "decoder.model.1.block.1.conv.parametrizations.weight.original0"


@pytest.fixture
def folder(fish_folder, tmp_path):
    return shutil.copytree(fish_folder, tmp_path / "s2-pro")


@pytest.fixture(scope="module")
def full_size():
    checkpoint = registry.find("fishaudio/s2-pro", random_weights=True)
    checkpoint.device, checkpoint.dtype, checkpoint.codec_dtype = torch.device("meta"), torch.bfloat16, torch.float16
    return registry.build(checkpoint), checkpoint.opened


def test_full_size_names_shapes_and_counts_equal_the_released_model(full_size, recorded):
    model, codec = (full_size[1][file].seen for file in (MODEL, "codec.pth"))
    assert (len(model), sum(map(math.prod, model.values()))) == (358, 4_561_852_416)
    assert (len(codec), sum(map(math.prod, codec.values()))) == (535, 391_430_530)
    assert cases.fingerprint(model, "BF16") == HEADER_SHA256
    assert cases.fingerprint(codec, "F32") == recorded["codec.fingerprint"]


def test_a_step_and_a_chunk_read_no_value_on_the_host(full_size):
    """The meta device holds no values, so anything that would break a graph's capture by reading one raises."""
    fish = full_size[0]

    def empty(*shape, dtype=torch.float32):
        return torch.empty(shape, dtype=dtype, device="meta")

    state = empty(3, fish.lm.state_width, dtype=torch.int64)
    rows = Rows(state[:, 0], state, empty(3, fish.lm.draws), empty(3), empty(3), empty(3))
    step = fish.lm.step(empty(3, 2560, dtype=torch.bfloat16), rows)
    assert (step.frame.shape, step.next_input.shape, step.state.shape) == ((3, 10), (3, 2560), state.shape)
    chunk = Chunk(StreamState(4), Clock(*[empty(3, dtype=torch.int32)] * 4, 1))
    assert fish.codec.decode(step.frame[:, None], chunk).values.shape == (3, 2048, 1)


def test_loading_states_the_licence(fish_folder, caplog):
    with caplog.at_level(logging.WARNING):
        tiny.load(fish_folder)
    assert "non-commercial" in caplog.text


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        (TRANSPOSED_GAIN, None, f"lacks tensor {TRANSPOSED_GAIN}"),
        (TRANSPOSED_GAIN, torch.ones(32, 1, 1), f"{TRANSPOSED_GAIN} has shape"),
        ("quantizer.quantizer.quantizers.8.in_proj.weight_g", None, "lacks tensor quantizer.*8.in_proj.weight_g"),
        ("quantizer.post_module.layers.1.ffn_norm.weight", None, "unknown tensors, such as .*post_module.layers.1"),
        ("decoder.model.1.block.5.norm.weight", torch.ones(4), "unknown tensors, such as decoder.model.1.block.5"),
        ("extra", Fraction(1, 2), "Weights only load failed"),
    ],
)
def test_a_wrong_codec_is_refused_by_name(folder, name, tensor, message):
    tensors = torch.load(folder / "codec.pth") | {name: tensor}
    torch.save({name: x for name, x in tensors.items() if x is not None}, folder / "codec.pth")
    with pytest.raises(StartupError, match=message):
        tiny.load(folder)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("text_model.model.layers.0.attention.wqkv.weight", None, "lacks tensor .*layers.0.attention.wqkv"),
        ("text_model.model.layers.0.attention.wqkv.weight", torch.ones(128, 64), r"\[128, 64\], not \[256, 64\]"),
        ("audio_decoder.layers.0.attention.q_norm.weight", torch.ones(32), "unknown tensors, such as .*q_norm"),
    ],
)
def test_a_wrong_language_model_is_refused_by_name(folder, name, tensor, message):
    tensors = {name: x.clone() for name, x in load_file(folder / SHARD).items()} | {name: tensor}
    save_file({name: x for name, x in tensors.items() if x is not None}, folder / SHARD)
    with pytest.raises(StartupError, match=message):
        tiny.load(folder)


def test_a_missing_codec_file_is_named(folder):
    (folder / "codec.pth").unlink()
    with pytest.raises(StartupError, match=r"no file codec\.pth"):
        tiny.load(folder)


def test_a_codec_saved_by_its_trainer_without_buffers_loads_alike(fish, folder):
    tensors = torch.load(folder / "codec.pth")
    kept = {f"generator.{name}": x for name, x in tensors.items() if not name.endswith(("freqs_cis", "causal_mask"))}
    torch.save({"state_dict": kept}, folder / "codec.pth")
    frames = torch.from_numpy(cases.codes(2))[None]
    assert torch.equal(tiny.load(folder).codec.decode(frames).values, fish.codec.decode(frames).values)
