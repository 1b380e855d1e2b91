"""On a GPU, at full size: a clip padded into a graph of our kernels gives what plain PyTorch gives for the clip."""

import time

import numpy as np
import pytest
import torch

from streamtts.config.pipeline import PipelineConfig
from streamtts.device.encoder.actor import Encoder
from streamtts.device.startup.loading import load_family
from streamtts.ops.graphs import GraphRunner
from tests.gpu.models import MODELS, free_memory, needs_gpu

pytestmark = needs_gpu
DEVICE = torch.device("cuda:0")


def clip(seconds, rate):
    """A wavering tone in bursts, over noise."""
    times = np.arange(int(seconds * rate)) / rate
    tone = 0.2 * np.sin(2 * np.pi * (150 * times + 9 * np.sin(5 * times))) * np.sin(4 * times) ** 2
    return torch.tensor(tone + np.random.default_rng(0).normal(0, 0.02, len(times)), dtype=torch.float32)


@pytest.mark.parametrize("name", ["higgs", "fish", "voxcpm", "qwen3"])
def test_a_clip_of_any_length_is_encoded_as_by_plain_pytorch(name):
    free_memory()
    family, plain = (
        load_family(PipelineConfig(model=MODELS[name], random_weights=True, kernels=kernels), DEVICE)
        for kernels in (True, False)
    )
    encoder = Encoder(family, GraphRunner(DEVICE, 128))
    clips = [clip(seconds, family.info.reference_sample_rate) for seconds in (1.37, 4.71, 5.0, 6.98, 17.3)]
    with encoder.graphs.active():
        got, replays = [], encoder.graphs.replays
        for samples in clips:
            began_s = time.perf_counter()
            got.append(family.cloner.encode(samples, encoder._run))
            print(f"{name}: {len(got[-1])} frames in {1e3 * (time.perf_counter() - began_s):.1f} ms")
        assert encoder.graphs.replays - replays >= len(clips) - 1
        with torch.backends.cudnn.flags(enabled=False):
            wanted = [plain.cloner.encode(samples.to(DEVICE)).cpu() for samples in clips]
    assert [x.shape for x in got] == [x.shape for x in wanted]
    got, wanted = torch.cat(got), torch.cat(wanted)
    if got.is_floating_point():
        print(f"{name}: the latents differ by {(got - wanted).norm() / wanted.norm():.1e}")
        assert (got - wanted).norm() < 2e-5 * wanted.norm()
    else:
        print(f"{name}: {(got != wanted).sum()} of {got.numel()} codes differ, with {len(wanted.unique())} in use")
        # Any other order of summing may tip a tie, and with it the frame's later codes. TF32 changes 3 in 100.
        assert (got != wanted).float().mean() < 0.002
