from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from streamtts.config.pipeline import EngineConfig, PipelineConfig, VocoderConfig
from streamtts.device.startup import default_voice, loading
from streamtts.device.startup.loading import load_pipeline
from streamtts.device.startup.running import warm_up
from streamtts.link.errors import StartupError
from streamtts.link.speech import SegmentRequest
from streamtts.models import registry
from streamtts.ops.reference import Ops
from tests.gpu.models import MODELS
from tests.models.fish.tiny import write_checkpoint


def test_the_kv_pool_takes_what_a_card_has_left_and_a_small_card_still_gets_one_context(monkeypatch):
    checkpoint = replace(registry.find(MODELS["higgs"], True), device=torch.device("meta"), dtype=torch.bfloat16)
    family, config = registry.build(checkpoint), PipelineConfig()

    def positions(free_gb):
        card = SimpleNamespace(set_device=id, empty_cache=int, mem_get_info=lambda _: (free_gb * 1e9, 80e9))
        monkeypatch.setattr(loading, "runtime", lambda _: card)
        card.memory_reserved = lambda _: 0
        budget_bytes = loading._limit_memory(config, "cuda")
        card.memory_reserved = lambda _: 9 * 10**9
        return loading._kv_positions(config, family, "cuda", 256, budget_bytes)

    assert positions(80) == (72 - 1.5 - 9 - 4) * 1e9 // 147_456
    assert positions(16) == (14.4 - 1.5 - 9 - 1) / 2 * 1e9 // 147_456
    assert positions(14) == family.lm.context
    with pytest.raises(StartupError, match=r"needs 1\.3 GB more.*engine\.max_batch"):
        positions(12)


@pytest.mark.parametrize(
    ("name", "has_kernels", "memory_gb", "rows", "slots", "chunk_s"),
    [
        ("higgs", True, 24, 256, 256, 0.64),
        ("higgs", True, 40, 512, 1024, 0.64),
        ("higgs", True, None, 512, 1024, 0.64),
        ("qwen3", True, 24, 256, 256, 0.64),
        ("qwen3", True, None, 1024, 1536, 1.28),
        ("qwen3", False, None, 512, 1024, 0.64),
    ],
)
def test_the_default_batch_prefill_and_chunk_follow_the_model_and_memory(
    name, has_kernels, memory_gb, rows, slots, chunk_s, monkeypatch
):
    card = SimpleNamespace(set_device=id, memory_reserved=lambda _: 0, mem_get_info=lambda _: (80e9, 80e9))
    card.set_per_process_memory_fraction = lambda *args: None
    monkeypatch.setattr(loading, "runtime", lambda _: card)
    config, device = PipelineConfig(memory_gb=memory_gb), torch.device("cuda")
    checkpoint = replace(registry.find(MODELS[name], True), device=torch.device("meta"), ops=Ops())
    checkpoint.ops.ragged = has_kernels
    budget_bytes, full_batch = loading._limit_memory(config, device), registry.build(checkpoint).lm.full_batch
    assert loading._rows_and_slots(config, device, budget_bytes, full_batch) == (rows, slots)
    assert (config.engine.prefill_positions(rows), config.vocoder.longest_chunk_s(rows)) == (2 * rows, chunk_s)


@pytest.mark.parametrize(("max_chunk_s", "frames"), [(None, 28), (0.2, 4)])
def test_a_batch_of_1024_doubles_the_vocoder_s_chunks_unless_their_length_is_set(max_chunk_s, frames):
    engine, vocoder = EngineConfig(max_batch=1024, kv_positions=2000), VocoderConfig(max_chunk_s=max_chunk_s)
    pipeline = load_pipeline(PipelineConfig(device="cpu", engine=engine, vocoder=vocoder))
    assert pipeline.vocoder._policy.max_frames == frames


def test_no_more_turns_are_admitted_than_the_kv_pool_can_serve():
    assert load_pipeline(PipelineConfig(device="cpu", engine=EngineConfig(kv_positions=1000))).capacity == 2


async def test_a_failed_compile_comes_before_the_watch_for_hangs_and_the_model_speaks_eagerly(
    tmp_path, monkeypatch, caplog
):
    events = []

    def broken(function, fullgraph):
        events.append("compile")
        raise RuntimeError("no compiler")

    monkeypatch.setattr(torch, "compile", broken)
    model = str(write_checkpoint(tmp_path))
    pipeline = load_pipeline(PipelineConfig(model=model, device="cpu", compile_level="partial", warmups=()))
    monkeypatch.setattr(pipeline, "watch", lambda: events.append("watch"))
    monkeypatch.setattr(default_voice, "LONGEST_S", 0.1)
    await warm_up(pipeline)
    assert events == ["compile", "watch"]
    try:
        assert len((await pipeline.speak(SegmentRequest(text="Hello."), 3).finish()).frames) == 3
    finally:
        await pipeline.stop()
    assert caplog.text.count("Could not compile draw_codebooks") == 1
