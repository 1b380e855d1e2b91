"""nano, with its own voices taken away, stands in for a large model."""

import pytest
import torch

from streamtts.config.pipeline import PipelineConfig
from streamtts.device.startup import default_voice as default
from streamtts.device.startup.loading import load_pipeline
from streamtts.device.startup.running import warm_up
from tests.models.qwen3.tiny import write_checkpoint


async def recorded(spoil=None, bad_takes=0):
    """The default voice and the number of takes, when `spoil` changes each step of the first `bad_takes`."""
    pipeline = load_pipeline(PipelineConfig(device="cpu", warmups=()))
    family, step, takes = pipeline.family, pipeline.family.lm.step, []
    pipeline.voices["default"] = None

    def spoiled(hidden, rows):
        if rows.steps[0] == 0:
            takes.append(None)
        return spoil(family, step(hidden, rows), rows) if len(takes) <= bad_takes else step(hidden, rows)

    family.lm.step = spoiled
    await warm_up(pipeline)
    await pipeline.stop()
    return pipeline.voices["default"], len(takes)


def stop_early(family, step, rows):
    return step._replace(done=rows.steps >= 10)


def say_nothing(family, step, rows):
    return step._replace(done=rows.steps >= 0)


def run_on(family, step, rows):
    return step._replace(done=rows.steps < 0)


def fall_silent(family, step, rows):
    family.codec.last.weight = torch.zeros_like(family.codec.last.weight)
    return step


async def test_the_default_voice_is_the_same_after_a_restart():
    (voice, takes), (again, _) = await recorded(), await recorded()
    assert (takes, voice.text) == (1, default.TEXT)
    assert voice.frames.tolist() == again.frames.tolist()


@pytest.mark.parametrize("spoil", [stop_early, say_nothing, run_on])
async def test_a_bad_take_is_made_again(spoil):
    voice, takes = await recorded(spoil, bad_takes=1)
    assert takes == 2
    assert 3 < len(voice.frames) * 1024 / 22050 < 7


async def test_with_no_good_take_the_server_warns_and_starts(caplog):
    assert await recorded(fall_silent, bad_takes=default.TAKES) == (None, default.TAKES)
    assert "could not record a default voice" in caplog.text


async def test_a_model_with_a_speaker_encoder_is_given_the_vector_of_its_take(tmp_path, monkeypatch):
    monkeypatch.setattr(default, "SHORTEST_S", 0)
    pipeline = load_pipeline(PipelineConfig(model=str(write_checkpoint(tmp_path)), device="cpu", warmups=()))
    family, step = pipeline.family, pipeline.family.lm.step
    family.lm.step = lambda hidden, rows: stop_early(family, step(hidden, rows), rows)
    await warm_up(pipeline)
    await pipeline.stop()
    voice = pipeline.voices["default"]
    samples = family.codec.decode(torch.from_numpy(voice.frames)[None]).values[0, :, 0].clamp(-1, 1)
    torch.testing.assert_close(voice.vector, family.cloner.speaker(samples).numpy(), atol=1e-3, rtol=0)


async def test_under_random_weights_it_is_a_reference_of_the_usual_length():
    pipeline = load_pipeline(PipelineConfig(device="cpu", random_weights=True, random_frames=3, warmups=()))
    await warm_up(pipeline)
    await pipeline.stop()
    voice = pipeline.voices["default"]
    assert voice.text == default.TEXT
    assert len(voice.frames) / pipeline.family.frames_per_second == pytest.approx(5, abs=0.05)
