import numpy as np
import pytest
import torch
from torch.testing import assert_close

from streamtts.device.vocoder.decoder import Excerpt, StreamDecoder
from streamtts.ops.clips import ClipRunner, as_is
from streamtts.ops.graphs import GraphRunner
from tests.models.qwen3 import cases

FRAME = 1920


def test_the_decoder_equals_the_makers(qwen, recorded):
    samples = qwen("0.6B-Base").codec.decode(torch.from_numpy(cases.codes())[None]).values
    assert samples.shape == (1, len(cases.codes()) * FRAME, 1)
    assert_close(
        samples[0, :: cases.SAMPLE_STRIDE, 0].clamp(-1, 1).numpy(), recorded["codec.samples"], atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("length", cases.CLIP_LENGTHS)
@pytest.mark.parametrize("padded", [False, True])
def test_both_encoders_equal_the_makers(qwen, recorded, length, padded):
    run = ClipRunner(GraphRunner(torch.device("cpu"), 0), 24000).run if padded else as_is
    voice = qwen("1.7B-Base").cloner.clone(torch.from_numpy(cases.clip(length)), run)
    assert voice.frames.tolist() == recorded[f"codec.codes{length}"].tolist()
    assert_close(voice.vector, recorded[f"codec.vector{length}"], atol=2e-5, rtol=0)


def test_ragged_chunks_of_several_streams_equal_one_pass(qwen):
    family, random = qwen("0.6B-Base"), np.random.default_rng(0)
    decoder, streams = (
        StreamDecoder(family.codec, GraphRunner(torch.device("cpu"), 0), 3),
        [cases.codes(n) for n in (5, 21, 30)],
    )
    fed, heard = [0, 0, 0], [[], [], []]
    with decoder.graphs.active():
        while left := {slot: len(x) - fed[slot] for slot, x in enumerate(streams) if fed[slot] < len(x)}:
            feeds = [Excerpt(slot, streams[slot], fed[slot], min(n, random.integers(1, 7))) for slot, n in left.items()]
            for feed, samples in zip(feeds, decoder.resolve(decoder.launch(feeds))):
                heard[feed.slot].append(samples)
                fed[feed.slot] += feed.length
        for frames, chunks in zip(streams, heard):
            whole = family.codec.decode(torch.from_numpy(frames)[None]).values[0, :, 0].clamp(-1, 1)
            assert_close(np.concatenate(chunks), whole.numpy(), atol=1e-5, rtol=0)
