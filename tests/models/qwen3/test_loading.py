import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from streamtts.link.errors import StartupError
from streamtts.models import registry
from streamtts.models.checkpoint import MODEL
from streamtts.models.family import Rows
from streamtts.models.layers.conv import Chunk, StreamState
from streamtts.models.qwen3.config import CODEC
from streamtts.models.qwen3.family import CODEC_FILE
from streamtts.ops.reference import Clock
from tests.models.fish.cases import fingerprint
from tests.models.qwen3 import tiny

# Of the released files' headers, as kadirnar/voicehub records them: the tensors, and how their hash starts.
RELEASED = {
    "0.6B-Base": (478, "3889c5131670e5b8"),
    "0.6B-CustomVoice": (402, "e19ec7ba43585e1a"),
    "1.7B-Base": (480, "63672482f432aaff"),
    "1.7B-CustomVoice": (404, "80b46c9ea2158e0a"),
    "1.7B-VoiceDesign": (404, "80b46c9ea2158e0a"),
}
RELEASED_CODEC = 496, "b0493e243c89bbf0"


def find(name):
    return registry.find(f"Qwen/Qwen3-TTS-12Hz-{name}", random_weights=True)


@pytest.mark.parametrize("name", RELEASED)
def test_full_size_names_and_shapes_equal_the_released_files(name):
    files = tiny.shapes(find(name).config, CODEC)
    assert (len(files[MODEL]), fingerprint(files[MODEL], "BF16")[:16]) == RELEASED[name]
    if name.endswith("Base"):  # the others have the same file, and leave its encoder
        assert (len(files[CODEC_FILE]), fingerprint(files[CODEC_FILE], "F32")[:16]) == RELEASED_CODEC


def test_a_step_and_a_chunk_read_no_value_on_the_host():
    """The meta device holds no values, so anything that would break a graph's capture by reading one raises."""
    checkpoint = find("1.7B-CustomVoice")
    checkpoint.device, checkpoint.dtype, checkpoint.codec_dtype = torch.device("meta"), torch.bfloat16, torch.float16
    family = registry.build(checkpoint)

    def empty(*shape, dtype=torch.float32):
        return torch.empty(shape, dtype=dtype, device="meta")

    state = empty(3, family.lm.state_width, dtype=torch.int64)
    rows = Rows(state[:, 0], state, empty(3, family.lm.draws), empty(3), empty(3), empty(3))
    step = family.lm.step(empty(3, 2048, dtype=torch.bfloat16), rows)
    assert (step.frame.shape, step.next_input.shape, step.state.shape) == ((3, 16), (3, 2048), state.shape)
    chunk = Chunk(StreamState(4), Clock(*[empty(3, dtype=torch.int32)] * 4, 1))
    assert family.codec.decode(step.frame[:, None], chunk).values.shape == (3, 1920, 1)


@pytest.mark.parametrize(
    ("name", "features", "voices"),
    [
        ("0.6B-Base", {"reference"}, 0),
        ("1.7B-Base", {"reference"}, 0),
        ("0.6B-CustomVoice", set(), 10),
        ("1.7B-CustomVoice", {"description"}, 10),
        ("1.7B-VoiceDesign", {"description"}, 0),
    ],
)
def test_features_and_voices_follow_the_checkpoint(qwen, name, features, voices):
    assert (qwen(name).info.features, len(qwen(name).voices)) == (features | {"logprobs"}, voices)


@pytest.mark.parametrize(
    ("file", "name", "tensor", "message"),
    [
        (MODEL, "talker.code_predictor.model.layers.0.self_attn.q_norm.weight", None, "lacks tensor .*q_norm"),
        (MODEL, "talker.code_predictor.small_to_mtp_projection.bias", torch.ones(32), "unknown tensors, such as"),
        (CODEC_FILE, "decoder.decoder.5.beta", torch.ones(3), r"decoder\.5\.beta has shape \[3\]"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(folder_of, tmp_path, file, name, tensor, message):
    folder = shutil.copytree(folder_of("0.6B-Base"), tmp_path / "model")
    tensors = load_file(folder_of("0.6B-Base") / file) | {name: tensor}
    save_file({name: x for name, x in tensors.items() if x is not None}, folder / file)
    with pytest.raises(StartupError, match=message):
        tiny.load(folder)
