import random

import pytest
import torch

from streamtts.models.layers.conv import Chunk, StreamState
from streamtts.ops.reference import Clock
from tests.models.voxcpm import cases
from tests.models.voxcpm.driver import assert_matches


def test_the_decoder_equals_the_makers(voxcpm):
    audio = voxcpm.codec.decode(cases.latents()[None]).values
    assert audio.shape == (1, 7 * 7680, 1)
    assert voxcpm.frames_per_second == 6.25
    assert_matches(audio[0, ::7, 0], "decoded")


@pytest.mark.parametrize("seed", range(4))
def test_streamed_equals_one_pass_in_ragged_batches_on_reused_slots(voxcpm, seed):
    rng, generator, state = random.Random(seed), torch.Generator().manual_seed(seed), StreamState(3)
    size = voxcpm.codec.samples_per_frame
    for _ in range(2):
        streams = [torch.randn(rng.randint(1, 9), 4, 64, generator=generator) for _ in range(state.slots)]
        fed, heard = [0] * state.slots, [[] for _ in streams]
        while live := [slot for slot, stream in enumerate(streams) if fed[slot] < len(stream)]:
            slots = rng.sample(live, rng.randint(1, len(live)))
            starts = [fed[slot] for slot in slots]
            counts = [rng.randint(1, min(3, len(streams[slot]) - fed[slot])) for slot in slots]
            frames = torch.full((len(slots), max(counts) + rng.randint(0, 1), 4, 64), torch.nan)
            for row, (slot, start, count) in enumerate(zip(slots, starts, counts)):
                frames[row, :count] = streams[slot][start : start + count]
            clock = Clock(*torch.tensor([slots, starts, counts, [1000] * len(slots)]).int(), frames.shape[1])
            audio = voxcpm.codec.decode(frames, Chunk(state, clock))
            assert audio.lag == 0
            for row, (slot, count) in enumerate(zip(slots, counts)):
                heard[slot].append(audio.values[row, : count * size])
                fed[slot] += count
        for stream, parts in zip(streams, heard):
            torch.testing.assert_close(torch.cat(parts), voxcpm.codec.decode(stream[None]).values[0])


@pytest.mark.parametrize(("samples", "patches"), [(1, 1), (2560, 1), (2561, 2)])
def test_a_clip_of_any_length_fills_whole_patches(voxcpm, samples, patches):
    assert voxcpm.cloner.encode(torch.from_numpy(cases.clip()[:samples])).shape == (patches, 8, 64)
