from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from streamtts.config.pipeline import PipelineConfig, SolverConfig
from streamtts.device.startup.loading import load_family, load_pipeline
from streamtts.device.startup.running import warm_up
from streamtts.link.speech import SegmentRequest, VoicePrompt
from streamtts.models.checkpoint import Checkpoint
from streamtts.models.registry import build, find
from streamtts.models.voxcpm.local import euler_step, schedule, sinusoids
from tests.models.prompts import embedded
from tests.models.voxcpm import cases, tiny
from tests.models.voxcpm.cases import CASES
from tests.models.voxcpm.driver import RECORDED, assert_matches, last_hidden, patches, prompt_for, rows_for, steps


@pytest.mark.parametrize("name", CASES)
def test_patches_equal_the_makers(voxcpm, name):
    assert_matches(patches(voxcpm, prompt_for(voxcpm, CASES[name])), f"{name}.patches")


def test_with_an_adapter_beside_the_weights_patches_equal_the_makers(tmp_path):
    tiny.write_lora(tiny.write_checkpoint(tmp_path))
    family = load_family(PipelineConfig(model=str(tmp_path), kernels=False), torch.device("cpu"))
    assert_matches(patches(family, prompt_for(family, CASES["plain"])), "tuned.patches")
    assert np.abs(RECORDED["tuned.patches"] - RECORDED["plain.patches"]).max() > 0.1


@pytest.mark.parametrize("name", ["clone", "transcribed_clone"])
async def test_streamed_audio_equals_the_makers_whole_which_only_a_transcript_primes(voxcpm_folder, name, monkeypatch):
    pipeline, case = load_pipeline(PipelineConfig(model=str(voxcpm_folder), device="cpu", warmups=())), CASES[name]
    family, step = pipeline.family, pipeline.family.lm.step
    monkeypatch.setattr(
        family.lm, "step", lambda hidden, rows: step(hidden, rows._replace(uniform=cases.uniform(0, int(rows.steps))))
    )
    pipeline.voices["default"] = VoicePrompt("", np.empty(0))  # so that none is recorded
    await warm_up(pipeline)
    try:
        reference = await pipeline.encode(cases.clip(cases.LONG_CLIP), case.transcript)
        for _ in range(2):  # the second time, the primed state is a copy
            segment = pipeline.speak(SegmentRequest(text=case.text, reference=reference), 3)
            assert_matches(np.concatenate([audio.samples async for audio in segment])[::7], f"{name}.audio")
    finally:
        await pipeline.stop()


@pytest.mark.parametrize(("count", "guidance"), cases.SOLVERS)
def test_the_solvers_keys_act_as_the_makers_arguments(voxcpm_folder, count, guidance):
    config = PipelineConfig(model=str(voxcpm_folder), solver=SolverConfig(steps=count, guidance=guidance))
    family = load_family(config, torch.device("cpu"))
    assert_matches(patches(family, prompt_for(family, CASES["plain"]), 1), f"solver{count}.patches")


def test_speech_stops_where_the_makers_does_and_keeps_its_last_patch(voxcpm):
    def length(seed):
        kept = 0
        for step in steps(voxcpm, prompt, 130, seed):
            kept += step.valid.item()
            if step.done:
                return kept

    prompt = prompt_for(voxcpm, CASES["plain"])
    assert [length(seed) for seed in cases.STOP_SEEDS] == RECORDED["lengths"].tolist()


def test_a_stop_is_ignored_until_the_fourth_patch(voxcpm):
    with mock.patch.object(voxcpm.lm, "stop_head", return_value=torch.tensor([[0.0, 1.0]])):
        done = [step.done.item() for step in steps(voxcpm, prompt_for(voxcpm, CASES["plain"]), 5)]
    assert done == [False, False, False, True, True]


def test_times_are_rounded_as_the_makers_are_in_bfloat16():
    times, _ = schedule(10, torch.bfloat16)
    assert_matches(sinusoids(times, tiny.CONFIG["dit_config"]["hidden_dim"]).float(), "bfloat16_time_inputs")


def test_time_tokens_follow_the_checkpoints_dtype_and_not_the_served_one():
    def tokens(named, served):
        checkpoint = Checkpoint("tiny", tiny.CONFIG | {"dtype": named}, None, dtype=served)
        return build(checkpoint).lm.loc_dit.time_tokens.float()

    released = tokens("bfloat16", torch.bfloat16)
    assert (tokens("bfloat16", torch.float32) - released).abs().max() < 0.02
    assert (tokens("float32", torch.float32) - released).abs().max() > 0.1


def test_a_row_depends_on_no_other_even_a_broken_one(voxcpm):
    hidden = [last_hidden(voxcpm, embedded(voxcpm, prompt_for(voxcpm, case))) for case in CASES.values()]
    hidden.append(torch.full_like(hidden[0], torch.nan))
    together = voxcpm.lm.step(torch.cat(hidden), rows_for(cases.uniform(0, 0).expand(len(hidden), -1)))
    for row, name in enumerate(CASES):
        torch.testing.assert_close(together.frame[row].numpy(), RECORDED[f"{name}.patches"][0], atol=1e-4, rtol=0)


def test_temperature_scales_the_noise(voxcpm):
    prompt = prompt_for(voxcpm, CASES["plain"])
    spread = [
        (patches(voxcpm, prompt, 1, seed=1, temperature=t) - patches(voxcpm, prompt, 1, seed=2, temperature=t)).std()
        for t in (0.0, 0.5, 1.0)
    ]
    assert 0 == spread[0] < spread[1] < spread[2]


def test_loc_enc_runs_once_for_a_voice_and_never_for_text(voxcpm):
    first, second = torch.randn(2, 5, 4, 64, generator=torch.Generator().manual_seed(0)).numpy()
    with mock.patch.object(voxcpm.lm, "loc_enc", wraps=voxcpm.lm.loc_enc) as loc_enc:
        embedded(voxcpm, voxcpm.lm.prompt("One.", None, ""))
        for frames, transcript, text, calls in (
            (first, "Said.", "One.", 1),
            (first.copy(), "Said.", "Another.", 1),
            (second, "Said.", "One.", 2),
        ):
            prompt = voxcpm.lm.prompt(text, VoicePrompt(transcript, frames), "")
            embedded(voxcpm, prompt)
            assert loc_enc.call_count == calls


def test_the_compile_target_is_one_graph(voxcpm):
    target = mock.Mock(wraps=torch.compile(euler_step, fullgraph=True, backend="aot_eager"))
    with mock.patch.object(voxcpm.lm, *voxcpm.lm.compile_targets, target):
        assert_matches(patches(voxcpm, prompt_for(voxcpm, CASES["plain"])), "plain.patches")
    assert target.call_count == 9 * cases.STEPS


def test_a_step_in_bfloat16_is_close_to_float32(voxcpm, tmp_path):
    half = build(replace(find(str(tiny.write_checkpoint(tmp_path))), dtype=torch.bfloat16))
    expected = torch.from_numpy(RECORDED["clone.patches"][:1])
    frame = patches(half, prompt_for(half, CASES["clone"]), 1)
    assert frame.dtype == torch.float32
    assert (frame - expected).norm() < 0.03 * expected.norm()


def test_random_weights_stay_finite_and_audible_in_16_bits():
    family = build(Checkpoint("tiny", tiny.CONFIG, None, dtype=torch.bfloat16, codec_dtype=torch.float16))
    frames = patches(family, prompt_for(family, CASES["transcribed_clone"]), 100)
    assert frames.abs().max() < 20
    assert 0.01 < family.codec.decode(frames[None, -2:]).values.float().std() < 0.9
