"""Real servers on a GPU.

Where the GPU's machine cannot download Whisper, set STREAMTTS_TEST_CLIPS to a folder: the speech is kept there, and
the same test judges it on any other machine that is given the folder.
"""

import asyncio
import os
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

import streamtts_client
from streamtts.bench import wer
from streamtts.bench.sentences import SENTENCES
from streamtts.device.engine.messages import Drop
from streamtts.device.startup.loading import DRIVER_BYTES
from streamtts.session.text.packing import PAUSES_S
from streamtts.session.text.tokens import Break
from tests.gpu.models import MODELS, free_memory, needs_gpu
from tests.serving import eventually, serving


@contextmanager
def only_graphs_and_no_host_sync(pipeline):
    runners = pipeline.engine.runner.graphs, pipeline.vocoder.decoder.graphs
    before = [(runner.replays, runner.eager_runs) for runner in runners]
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for runner, (replays, eager_runs) in zip(runners, before):
        assert runner.replays > replays
        assert runner.eager_runs == eager_runs


async def speak_at_once(server, texts, voices=("default",), **options):
    async with streamtts_client.connect(server.ws_url) as tts:

        async def speak(seed, text):
            voice = voices[seed % len(voices)]
            async with tts.speak(text, voice=voice, seed=seed, sample_rate=wer.RATE, **options) as turn:
                return np.frombuffer(b"".join([audio async for audio in turn]), "<i2")

        return await asyncio.gather(*(speak(seed, text) for seed, text in enumerate(texts)))


async def speak_in_one_batch(server, texts):
    """In nano's three voices. The engine admits none until it has all, or the first could end before the last came."""
    scheduler, runner = server.pipeline.engine.scheduler, server.pipeline.engine.runner
    with patch.object(runner, "launch", wraps=runner.launch) as launch:
        with patch.object(scheduler, "next_waiting", lambda: None):
            speaking = asyncio.create_task(speak_at_once(server, texts, ("default", "fast", "slow")))
            await eventually(lambda: len(scheduler.waiting) == len(texts) or speaking.done())
        server.pipeline.engine.inbox.put(Drop(-1))  # any message wakes it
        clips = await speaking
    assert max(call.args[0].decoding for call in launch.call_args_list) > 0.8 * len(texts)
    return clips


@pytest.mark.parametrize("turns", [1, 16, 96])
@pytest.mark.parametrize("path", ["tuned", "fp8"])
async def test_whisper_understands_nano_on_a_gpu(path, turns, tmp_path):
    """One turn, a few and many each take their own kernels. Past 64 rows, nano's voices are read in tiles."""
    texts = list(islice(cycle(SENTENCES), max(turns, 16)))
    file = Path(os.getenv("STREAMTTS_TEST_CLIPS", tmp_path), f"{path}-{turns}.npz")
    if torch.cuda.is_available():
        with (
            serving(engine={"fp8": path == "fp8", "max_batch": 96}, limits={"turns": 96}) as server,
            only_graphs_and_no_host_sync(server.pipeline),
        ):
            await speak_in_one_batch(server, texts[:3])  # caches the voices
            batches = [await speak_in_one_batch(server, texts[i : i + turns]) for i in range(0, len(texts), turns)]
        clips = [clip for batch in batches for clip in batch]
        np.savez(file, *clips)
    elif not file.exists():
        pytest.skip("needs a CUDA GPU, or the clips that one made")
    if os.getenv("HF_HUB_OFFLINE") and os.getenv("STREAMTTS_TEST_CLIPS"):
        pytest.skip(f"made {file}, to be judged where Whisper can be downloaded")
    error = wer.packed_word_error(texts, list(np.load(file).values()), wer.RATE)
    print(f"{path}, {turns} at once: word error {error:.1%}")
    assert error <= 0.06


@contextmanager
def serving_within(memory_gb, model, **keys):
    free_memory()
    torch.cuda.reset_peak_memory_stats()
    # Left to itself the server would admit by its measured speed, which another test on the card lowers.
    keys |= {"random_weights": True, "warmups": ["cloning"], "limits": {"turns": 16}}
    try:
        with serving(model=model, memory_gb=memory_gb, **keys) as server:
            yield server
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    print(f"{model}: PyTorch held at most {torch.cuda.max_memory_reserved() / 1e9:.1f} GB")
    assert torch.cuda.max_memory_reserved() <= memory_gb * 1e9 - DRIVER_BYTES


@needs_gpu
@pytest.mark.parametrize("name", ["higgs", "fish", "voxcpm", "qwen3"])
async def test_each_family_serves_sixteen_streams_in_graphs_and_clones_the_longest_clip_in_24_gb(name):
    with serving_within(24, MODELS[name], random_frames=50) as server:
        pipeline = server.pipeline
        with only_graphs_and_no_host_sync(pipeline):
            pairs = await speak_at_once(server, [SENTENCES[0] + " " + SENTENCES[1]] * 5, logprobs=name != "voxcpm")
        noise = np.random.default_rng(0).uniform(-0.1, 0.1, 60 * pipeline.info.reference_sample_rate).astype("f")
        encoding = asyncio.run_coroutine_threadsafe(pipeline.encode(noise, "a minute of noise"), server.loop)
        clips = await speak_at_once(server, SENTENCES[:16])
        pipeline.voices["default"] = await asyncio.wrap_future(encoding)
        clips += await speak_at_once(server, SENTENCES[:16])
    sentence_s = 50 / pipeline.family.frames_per_second
    wanted_s = [2 * sentence_s + PAUSES_S[Break.SENTENCE]] * 5 + [sentence_s] * 32
    assert [len(clip) / wer.RATE for clip in pairs + clips] == pytest.approx(wanted_s, abs=1e-3)
    assert min(clip.std() for clip in pairs + clips) > 1


@needs_gpu
async def test_the_small_qwen3_serves_eight_of_the_longest_segments_at_once_in_8_gb():
    # As many frames as such a segment reserves on real weights.
    with serving_within(8, "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice", random_frames=630) as server:
        speaking = asyncio.create_task(speak_at_once(server, ["a few plain words " * 5] * 8))
        await eventually(lambda: server.pipeline.stats().running == 8 or speaking.done())
        assert not speaking.done()
        clips = await speaking
    assert [round(len(clip) / wer.RATE * 12.5) for clip in clips] == [630] * 8


@needs_gpu
@pytest.mark.parametrize(
    "keys",
    [
        {"kernels": False},
        {"graphs": False},
        {"engine": {"dtype": "float32"}, "vocoder": {"dtype": "float32"}},
        {"engine": {"dtype": "float16", "lookahead": False}},
    ],
    ids=["plain", "eager", "float32", "float16"],
)
async def test_nano_speaks_at_its_usual_pace_under_other_settings(keys):
    with serving(**keys | {"engine": {"max_batch": 8} | keys.get("engine", {})}) as server:
        clips = await speak_at_once(server, SENTENCES[:8])
    for text, clip in zip(SENTENCES, clips):
        assert 11 < len(text) / (len(clip) / wer.RATE) < 24
        assert clip.std() > 500
