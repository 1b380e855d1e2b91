import random

import numpy as np
import pytest
import torch

from streamtts.models.checkpoint import Checkpoint
from streamtts.models.higgs.encoder import Resampler
from streamtts.models.layers.conv import Chunk, StreamState
from streamtts.models.registry import build, find
from streamtts.ops.clips import ClipRunner, as_is
from streamtts.ops.graphs import GraphRunner
from streamtts.ops.reference import Clock
from tests.models.higgs import cases, tiny

LAG_SAMPLES, LAG_FRAMES = 9458, 10


def decode(family, frames):
    return family.codec.decode(torch.from_numpy(frames)[None]).values.flatten()


@pytest.mark.parametrize("count", cases.DECODED_FRAMES)
def test_the_decoder_equals_transformers(higgs, recorded, count):
    np.testing.assert_allclose(decode(higgs, cases.codes(count)), recorded[f"audio_{count}"], atol=5e-6)


@pytest.mark.parametrize("length", cases.CLIP_LENGTHS)
def test_the_encoder_equals_transformers(higgs, recorded, length):
    clip, bucketed = cases.clip(length), ClipRunner(GraphRunner(torch.device("cpu"), 0), 24000).run
    for run in (as_is, bucketed):
        features = higgs.cloner.encode(clip, lambda _, *rest, run=run: run(higgs.cloner.encoder.features, *rest))
        np.testing.assert_allclose(features, recorded[f"features_{length}"], atol=5e-5)
    assert higgs.cloner.encode(clip, bucketed).tolist() == recorded[f"codes_{length}"].tolist()


def test_resampling_equals_torchaudio(recorded):
    np.testing.assert_allclose(Resampler(torch.device("cpu"))(cases.clip(1000)), recorded["resampled"], atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_streams_equal_one_pass_for_ragged_chunks_in_shared_batches_and_reused_slots(higgs, seed):
    rng, state = random.Random(seed), StreamState(slots=3)
    clips = [cases.codes(count, seed + count) for count in rng.sample([1, 2, 9, 11, 17, 26], 6)]
    waiting, live = list(range(len(clips))), {}
    fed, heard = [0] * len(clips), [[] for _ in clips]
    while waiting or live:
        for slot in set(range(state.slots)) - set(live):
            if waiting:
                live[slot] = waiting.pop()
        slots, width = rng.sample(sorted(live), rng.randint(1, len(live))), rng.choice([1, 2, 5, 16])
        frames, clock = cases.codes(len(slots) * width, rng.randrange(999)).reshape(-1, width, 8), []
        for row, slot in enumerate(slots):
            clip, start = clips[live[slot]], fed[live[slot]]
            count = min(rng.randint(1, width), len(clip) + LAG_FRAMES - start)
            real = clip[start : start + count]
            frames[row, : len(real)] = real
            # A stream's end is not known until a chunk goes past it.
            clock.append((slot, start, count, len(clip) if start + count > len(clip) else 10000))
        chunk = Chunk(state, Clock(*torch.tensor(clock, dtype=torch.int32).T, width))
        signal = higgs.codec.decode(torch.from_numpy(frames), chunk)
        assert signal.lag == LAG_SAMPLES
        for samples, (slot, _, count, _) in zip(signal.values, clock):
            heard[live[slot]].append(samples[: count * 960, 0])
            fed[live[slot]] += count
            if fed[live[slot]] == len(clips[live[slot]]) + LAG_FRAMES:
                del live[slot]
    for clip, chunks in zip(clips, heard):
        streamed = torch.cat(chunks)[LAG_SAMPLES:][: len(clip) * 960]
        torch.testing.assert_close(streamed, decode(higgs, clip), atol=5e-6, rtol=0)


def test_a_float16_decoder_stays_close_and_leaves_the_encoder_alone(higgs, higgs_folder):
    checkpoint = find(str(higgs_folder))
    checkpoint.dtype, checkpoint.codec_dtype = torch.bfloat16, torch.float16
    narrow = build(checkpoint)
    audio, exact = decode(narrow, cases.codes(4)), decode(higgs, cases.codes(4))
    assert audio.dtype == torch.float16
    assert (audio - exact).norm() < 0.01 * exact.norm()  # 40 dB
    assert torch.equal(narrow.cloner.encode(cases.clip(24000)), higgs.cloner.encode(cases.clip(24000)))


def test_the_full_size_codec_on_random_weights_is_audible_in_float16():
    family = build(Checkpoint("random", tiny.CONFIG, None, codec_dtype=torch.float16))
    audio = decode(family, cases.codes(2)).float()
    assert audio.std() > 0.02 and audio.abs().max() < 1
    assert family.cloner.encode(cases.clip(24000)).shape == (25, 8)
