import random

import pytest
import torch
from torch.testing import assert_close

from streamtts.link.errors import SpeechError
from streamtts.models.fish.codec import Decoder
from streamtts.models.layers.conv import Chunk, Signal, StreamState
from streamtts.models.layers.weights import Weights
from streamtts.ops.reference import Clock, Ops
from tests.models.fish import cases, tiny

FRAME = 2048


class SpoilingOps(Ops):
    """Leaves NaN in the columns past a row's count, as the GPU kernels may."""

    def window(self, x, activation, tails, clock, lag):
        window = super().window(x, activation, tails, clock, lag).clone()
        for row, count in enumerate(clock.counts.tolist()):
            window[row, window.shape[1] - (clock.frames - count) * x.shape[1] // clock.frames :] = torch.nan
        return window


def decode_chunk(codec, state, feeds, width):
    """Feeds are (slot, frames fed before, frames); gives the samples of each."""
    batch = torch.zeros(len(feeds), width, 10, dtype=torch.int64)
    for row, (_, _, frames) in enumerate(feeds):
        batch[row, : len(frames)] = frames
    columns = zip(*((slot, start, len(frames), 1 << 16) for slot, start, frames in feeds))
    clock = Clock(*(torch.tensor(column, dtype=torch.int32) for column in columns), width)
    out = codec.decode(batch, Chunk(state, clock))
    assert out.lag == 0
    return [out.values[row, : len(frames) * FRAME] for row, (_, _, frames) in enumerate(feeds)]


def test_decoder_equals_the_reference_and_leaves_its_input_alone(fish, recorded):
    frames = torch.from_numpy(cases.long_codes())
    samples = fish.codec.decode(frames[None]).values
    assert samples.shape == (1, len(frames) * FRAME, 1)
    assert_close(samples[0, :: cases.SAMPLE_STRIDE, 0].numpy(), recorded["codec.samples"], atol=2e-6, rtol=0)
    assert frames.tolist() == cases.long_codes().tolist()


def test_encoder_equals_the_reference(fish, recorded, monkeypatch):
    latents = []
    monkeypatch.setattr(
        fish.cloner.encoder, "stages", [*fish.cloner.encoder.stages, lambda x: latents.append(x.values[0]) or x]
    )
    codes = fish.cloner.encode(torch.from_numpy(cases.long_clip()))
    assert_close(latents[0][:, :: cases.LATENT_STRIDE].numpy(), recorded["codec.latents"], atol=3e-5, rtol=0)
    assert codes.tolist() == recorded["codec.codes"].tolist()


@pytest.mark.parametrize(("samples", "frames"), [(1, 1), (FRAME, 1), (FRAME + 1, 2)])
def test_a_clip_is_padded_to_whole_frames(fish, samples, frames):
    assert fish.cloner.encode(torch.ones(samples)).shape == (frames, 10)


def test_a_clip_longer_than_the_context_is_refused(fish):
    with pytest.raises(SpeechError, match="longer than the model's context"):
        fish.cloner.encode(torch.zeros(fish.lm.context * FRAME + 1))


@pytest.mark.parametrize("seed", range(3))
def test_streamed_equals_one_pass_for_ragged_chunks_batches_and_reused_slots(fish, fish_folder, seed):
    codec, state, rng = tiny.load(fish_folder, ops=SpoilingOps()).codec, StreamState(3), random.Random(seed)
    waiting = [torch.from_numpy(cases.codes(length, seed + length)) for length in (9, 40, 1, 3, 150)]
    live = {}
    while waiting or live:
        for slot in range(state.slots):
            if waiting and slot not in live:
                live[slot] = (waiting.pop(), [])
        width, feeds = rng.choice([1, 2, 5, 16]), []
        for slot in rng.sample(sorted(live), rng.randint(1, len(live))):
            frames, heard = live[slot]
            start = sum(map(len, heard)) // FRAME
            feeds.append((slot, start, frames[start : start + rng.randint(0, width)]))
        for (slot, start, fed), samples in zip(feeds, decode_chunk(codec, state, feeds, width)):
            frames, heard = live[slot]
            heard.append(samples)
            if start + len(fed) == len(frames):
                assert_close(torch.cat(heard), fish.codec.decode(frames[None]).values[0], atol=2e-6, rtol=0)
                del live[slot]


def test_a_chunk_may_be_padded_past_the_last_position(fish):
    feed = (0, fish.lm.context - 1, torch.from_numpy(cases.codes(1)))
    assert decode_chunk(fish.codec, StreamState(1), [feed], 4)[0].isfinite().all()


def test_float16_stays_close_and_the_encoder_stays_float32(fish, fish_folder):
    half, frames = tiny.load(fish_folder, codec_dtype=torch.float16), torch.from_numpy(cases.codes(3))
    (samples,), exact = decode_chunk(half.codec, StreamState(1), [(0, 0, frames)], 4), fish.codec.decode(frames[None])
    assert samples.dtype == torch.float16
    assert_close(samples.float(), exact.values[0], atol=2e-3, rtol=0)
    assert torch.equal(half.cloner.encode(exact.values.flatten()), fish.cloner.encode(exact.values.flatten()))


def test_random_weights_at_full_size_are_audible_and_far_from_overflowing_float16():
    decoder = Decoder(Weights(None, torch.device("cpu"), torch.float32, Ops()), 2)
    peaks = []

    def measure(x: Signal):
        peaks.append(x.values.abs().max())
        return x

    decoder.stages = [step for stage in decoder.stages for step in (stage, measure)]
    assert decoder.decode(torch.from_numpy(cases.codes(2))[None]).values.std() > 0.02
    assert max(peaks) < 100
