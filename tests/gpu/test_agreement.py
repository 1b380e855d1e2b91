"""On a GPU, at full size: graphs agree with eager runs, and the Triton kernels with plain PyTorch."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

from streamtts.bench.step import prefill
from streamtts.config.pipeline import EngineConfig, PipelineConfig, VocoderConfig
from streamtts.device.engine.scheduler import Batch
from streamtts.device.startup.loading import build_engine, load_family
from streamtts.device.vocoder.decoder import MAX_ROWS, Excerpt, StreamDecoder, doublings
from streamtts.models.family import Rows
from streamtts.ops.compile import compile_targets
from streamtts.ops.graphs import GraphRunner
from tests.gpu.models import MODELS, free_memory, needs_gpu

pytestmark = needs_gpu
DEVICE, CONTEXT, SHARED = torch.device("cuda:0"), 24, 16


def load(name, **keys):
    """Tests hold one family at a time, so that several can run side by side on one card."""
    free_memory()
    config = PipelineConfig(model=MODELS[name], random_weights=name != "nano", **keys)
    return config, load_family(config, DEVICE)


def distance(got, want):
    got, want = (torch.as_tensor(x).float().cpu() for x in (got, want))
    return float((got - want).norm() / want.norm())


def decode_batch(sequences):
    size = len(sequences)
    return Batch(list(sequences), [CONTEXT - 1] * size, [1] * size, size, [9] * size)


@pytest.mark.parametrize("name", MODELS)
def test_engine_graphs_equal_eager_runs_at_every_bucket(name):
    config, family = load(name)
    runner = build_engine(config, family, DEVICE, 256, 256 * 32 + 1024).runner
    with runner.graphs.active():
        sequences = [prefill(runner, slot, CONTEXT, 256, SHARED) for slot in range(255)]
        newcomer = prefill(runner, 255, config.engine.prefill_positions(256) + 2, 256)
        inputs, state = runner._inputs.clone(), runner._state.clone()
        # One token short of each bucket, so that there is padding; the largest are filled by a prefill chunk.
        for tokens in [max(1, size - (size > 2)) for size in runner.token_buckets]:
            batch, results = decode_batch(sequences[:tokens]), []
            if tokens > 255:
                batch.sequences.append(newcomer), batch.starts.append(0), batch.lengths.append(tokens - 255)
            for graphs in (runner.graphs._graphs, {}):
                runner._inputs.copy_(inputs), runner._state.copy_(state), runner.admit(newcomer)
                replays = runner.graphs.replays
                with patch.object(runner.graphs, "_graphs", graphs):
                    results.append((runner.resolve(runner.launch(batch)).frames, runner._hidden[:tokens].clone()))
                assert runner.graphs.replays - replays == (2 + bool(batch.chunks) if graphs else 0)
            assert torch.equal(results[0][1], results[1][1]), tokens
            assert np.array_equal(results[0][0], results[1][0]), tokens


def random_frames(family, *shape):
    rng, shape = np.random.default_rng(0), (*shape, *family.codec.frame_shape)
    return (
        rng.normal(size=shape).astype("f")
        if family.codec.frame_dtype.is_floating_point
        else rng.integers(1024, size=shape)
    )


@pytest.mark.parametrize("name", MODELS)
def test_vocoder_graphs_equal_eager_runs_at_every_bucket(name):
    _, family = load(name)
    decoder, frames = (
        StreamDecoder(family.codec, GraphRunner(DEVICE, 128), MAX_ROWS),
        random_frames(family, MAX_ROWS, 32),
    )
    with decoder.graphs.active():
        decoder.capture(8)
        for rows in doublings(MAX_ROWS):
            for width in doublings(8):
                results = []
                for graphs in (decoder.graphs._graphs, {}):
                    with patch.object(decoder.graphs, "_graphs", graphs):
                        for start, length in [(0, 8), (8, 8), (16, width)]:
                            feeds = [Excerpt(row, frames[row], start, length) for row in range(rows)]
                            chunks = decoder.resolve(decoder.launch(feeds))
                    results.append(np.concatenate(chunks))
                assert results[0].any()
                assert np.array_equal(*results)
        assert decoder.graphs.replays == 3 * 6 * 4


def hidden_states(config, family):
    """Of a prefill, then of decode steps on set inputs, alone and in batches: sampling would amplify rounding."""
    runner, states = build_engine(config, family, DEVICE, 40, 1024).runner, []
    inputs = torch.randn(40, family.lm.input_width, generator=torch.Generator().manual_seed(0))
    inputs[:, family.lm.stacks[0].shape.width :] = 0
    with runner.graphs.active():
        sequences = [prefill(runner, 0, CONTEXT, 256, SHARED)]
        states.append(runner._hidden[: CONTEXT - 1].clone())
        sequences += [prefill(runner, slot, CONTEXT, 256, SHARED) for slot in range(1, 40)]
        for size in (1, 3, 16, 40):
            runner._inputs[:40] = inputs
            runner.resolve(runner.launch(decode_batch(sequences[:size])))
            states.append(runner._hidden[:size].clone())
    torch.cuda.synchronize()
    return states


@pytest.mark.parametrize("name", MODELS)
def test_the_kernels_hidden_states_agree_with_plain_ones(name):
    wanted = hidden_states(*load(name, kernels=False, graphs=False))
    error, fp8_error = (
        max(map(distance, hidden_states(*load(name, engine=EngineConfig(fp8=fp8))), wanted)) for fp8 in (False, True)
    )
    print(f"{name}: hidden {error:.4f}, with FP8 {fp8_error:.4f}")
    # bfloat16 rounds to 0.4% and FP8 to 6%, in each of up to 36 layers; a wrong kernel gives about 100%.
    assert error < 0.05
    assert fp8_error < 0.3


@pytest.mark.parametrize("name", MODELS)
def test_streamed_audio_agrees_with_one_plain_pass_in_float32(name):
    _, plain = load(name, kernels=False, vocoder=VocoderConfig(dtype="float32"))
    frames = random_frames(plain, 3, 30)
    with torch.inference_mode():
        whole = plain.codec.decode(torch.tensor(frames, device=DEVICE)).values[..., 0].clamp(-1, 1).cpu()
    del plain
    _, family = load(name)
    decoder = StreamDecoder(family.codec, GraphRunner(DEVICE, 0), 3)
    streamed, fed, rng = [[], [], []], [0, 0, 0], np.random.default_rng(0)
    with decoder.graphs.active():
        while rows := [row for row in range(3) if sum(map(len, streamed[row])) < 30 * family.codec.samples_per_frame]:
            feeds = [Excerpt(row, frames[row], fed[row], min(int(rng.integers(1, 9)), 40 - fed[row])) for row in rows]
            for feed, chunk in zip(feeds, decoder.resolve(decoder.launch(feeds))):
                streamed[feed.slot].append(chunk)
                fed[feed.slot] += feed.length
    error = distance(np.array([np.concatenate(chunks) for chunks in streamed]), whole)
    print(f"{name}: audio {error:.4f}")
    assert error < 0.02


@pytest.mark.parametrize("name", ["fish", "voxcpm"])
def test_a_compiled_step_in_a_graph_agrees_with_an_eager_one(name):
    family, graphs, generator = load(name)[1], GraphRunner(DEVICE, 2), torch.Generator().manual_seed(0)

    def step(hidden, uniform):
        ones = uniform.new_ones(len(hidden))
        state = ones.new_zeros(len(hidden), family.lm.state_width).long()
        made = family.lm.step(hidden, Rows(ones.long(), state, uniform, ones, 30 * ones, 0.8 * ones))
        return made.draws[1][0] if made.draws else made.frame  # later logits follow draws, which rounding can change

    with graphs.active():
        inputs = [
            (
                torch.randn(rows, family.lm.hidden_width, generator=generator).to(DEVICE, family.lm.text_table.dtype),
                torch.rand(rows, family.lm.draws, generator=generator).to(DEVICE),
            )
            for rows in (4, 1)
        ]
        wanted = [step(*pair) for pair in inputs]
        compile_targets(family.lm, family.lm.compile_targets)
        for pair, want in zip(inputs, wanted):
            graphs.capture(step, *pair)
            assert distance(graphs.run(step, *pair), want) < 0.05
    assert graphs.replays == 2
    assert all(getattr(family.lm, target).compiled for target in family.lm.compile_targets)
