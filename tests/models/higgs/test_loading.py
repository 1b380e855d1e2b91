import math
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from streamtts.link.errors import StartupError
from streamtts.models.family import Rows
from streamtts.models.layers.conv import Chunk, StreamState
from streamtts.models.registry import build, find
from streamtts.ops.reference import Clock
from tests.models.higgs import cases, drive, tiny

UNUSED = ("tied.head.", "decoder_semantic.", ".fc1.", "inited", "cluster_size", "embed_avg", "masked_spec_embed")
ONE_OF_EACH_PART = [
    "body.layers.1.self_attn.k_norm.weight",
    tiny.AUDIO_TABLE,
    tiny.CODEC + "quantizer.quantizers.7.codebook.embed",
    tiny.CODEC + "acoustic_decoder.block.4.res_unit3.snake2.alpha",
    tiny.CODEC + "acoustic_encoder.block.2.conv1.bias",
    tiny.CODEC + "semantic_model.encoder.layers.1.attention.v_proj.weight",
    tiny.CODEC + "encoder_semantic.conv_blocks.1.conv.bias",
]


def used(named):
    return {name: value for name, value in named.items() if not any(part in name for part in UNUSED)}


@pytest.fixture
def load_edited(higgs_folder, tmp_path):
    def load(edit):
        shutil.copytree(higgs_folder, tmp_path, dirs_exist_ok=True)
        save_file(edit(load_file(higgs_folder / "model.safetensors")), tmp_path / "model.safetensors")
        return drive.load(tmp_path)

    return load


@pytest.fixture(scope="module")
def full_size():
    checkpoint = find("bosonai/higgs-audio-v3-tts-4b", random_weights=True)
    checkpoint.device, checkpoint.dtype, checkpoint.codec_dtype = torch.device("meta"), torch.bfloat16, torch.float16
    return checkpoint, build(checkpoint)


def test_full_size_names_shapes_and_counts_are_the_released_ones(full_size, recorded):
    checkpoint, family = full_size
    stored = tiny.layout(checkpoint.config, tiny.FULL_CODEC)
    sizes = {name: math.prod(shape) for name, shape in stored.items()}
    assert (len(sizes), sum(sizes.values())) == (929, 4_654_850_537)
    assert 2 * sum(size for name, size in sizes.items() if name not in tiny.HEADS) == 8_489_763_794
    assert sum(size for name, size in used(sizes).items() if not name.startswith(tiny.CODEC)) == 4_043_480_576
    assert cases.digest(tiny.codec_layout(tiny.FULL_CODEC)) == recorded["codec_layout"]
    assert checkpoint.weights().seen == used(stored)
    assert (family.info.sample_rate, family.info.reference_sample_rate, family.frames_per_second) == (24000, 24000, 25)


def test_a_step_and_a_decode_never_touch_the_host(full_size):
    """Reading a meta tensor raises, and the mode catches copies the other way. Either would break a CUDA graph."""

    class OnDevice(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            assert all(x.is_meta for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)), operator
            return operator(*args, **kwargs or {})

    _, family = full_size
    rows = Rows(*(tensor.to("meta") for tensor in drive.first_rows(family, 2)[:6]))
    chunk = Chunk(StreamState(4), Clock(*torch.empty(4, 2, dtype=torch.int32, device="meta"), 1))
    with OnDevice():
        step = family.lm.step(torch.empty(2, 2560, dtype=torch.bfloat16, device="meta"), rows)
        audio = family.codec.decode(step.frame[:, None], chunk).values
    assert (audio.shape, audio.dtype) == ((2, 960, 1), torch.float16)


@pytest.mark.parametrize("name", ONE_OF_EACH_PART)
def test_a_missing_or_misshapen_tensor_is_named(load_edited, name):
    with pytest.raises(StartupError, match=f"lacks tensor {name}"):
        load_edited(lambda tensors: {key: value for key, value in tensors.items() if key != name})
    with pytest.raises(StartupError, match=f"{name} has shape"):
        load_edited(lambda tensors: tensors | {name: torch.cat([tensors[name]] * 2)})


@pytest.mark.parametrize("name", ["body.layers.2.mlp.up_proj.weight", tiny.CODEC + "acoustic_decoder.conv1.weight_g"])
def test_an_unknown_tensor_is_named(load_edited, name):
    with pytest.raises(StartupError, match=f"unknown tensors, such as {name}"):
        load_edited(lambda tensors: tensors | {name: torch.zeros(1)})


def test_tensors_that_inference_does_not_use_may_be_absent(load_edited, higgs):
    assert torch.equal(load_edited(used).cloner.encode(cases.clip(24000)), higgs.cloner.encode(cases.clip(24000)))


def test_the_licence_is_stated_at_load_but_not_for_nano(higgs_folder, caplog):
    assert "reference" not in drive.load("nano").info.features
    assert not caplog.text
    assert "reference" in drive.load(higgs_folder).info.features
    assert "non-commercial" in caplog.text


def test_rope_is_rounded_to_bfloat16_as_in_training(higgs, higgs_folder):
    checkpoint = find(str(higgs_folder))
    checkpoint.dtype = torch.bfloat16
    assert torch.equal(build(checkpoint).lm.stacks[0].rope, higgs.lm.stacks[0].rope.bfloat16().float())
