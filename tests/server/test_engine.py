"""What only the real engine and vocoder can show of a turn. The rest of the protocol is tested on a fake device."""

import numpy as np
import pytest

from tests.server.wire import FIRST_AUDIO_STEPS, LONG_TEXT, SENTENCE, Gate, connect
from tests.serving import eventually


async def test_ready_describes_the_model_and_its_limits(nano):
    async with connect(nano) as wire:
        ready = wire.ready
    assert (ready["type"], ready["model"], ready["sample_rate"]) == ("ready", "nano", 22050)
    assert ready["voices"] == ["default", "fast", "slow"]
    assert (ready["features"], ready["word_times"]) == (["logprobs"], "attention")
    assert ready["limits"]["turns"] == ready["limits"]["queued_turns"] == 16


async def test_logprobs_come_only_when_asked_for(nano):
    async with connect(nano) as wire:
        plain, asked = await wire.speak("Hello."), await wire.speak("Hello.", logprobs=True)
    assert not plain.of("codes")
    codes, logprobs = (np.concatenate([event[key] for event in asked.of("codes")]) for key in ("codes", "logprobs"))
    assert codes.shape == logprobs.shape
    assert len(codes) >= len(asked.samples) / 1024
    assert logprobs.min() < 0 and logprobs.max() <= 0


async def test_a_cancel_behind_a_burst_needs_no_step_and_frees_the_engine_within_two(nano, monkeypatch):
    async with connect(nano) as wire:
        with Gate(nano, monkeypatch) as gate:
            turn = await wire.start(SENTENCE + "And", end=False)
            gate.allow(FIRST_AUDIO_STEPS)
            await wire.until("audio", turn)
            await eventually(lambda: gate.is_holding)
            for _ in range(3000):
                await wire.send("text", turn, text=" more")
            await wire.send("cancel", turn)
            await wire.finish(turn)
            await wire.sync()
            gate.allow(2)
            await eventually(nano.is_idle)
    assert turn.outcome == "cancelled"
    assert turn.ending["audio_seconds"] == pytest.approx(turn.seconds)


async def test_a_cancel_drops_frames_that_the_engine_has_finished_and_the_vocoder_has_not_decoded(nano, monkeypatch):
    pipeline = nano.pipeline
    monkeypatch.setattr(pipeline.vocoder._watchlist, "due", lambda *args: ([], float("inf")))
    async with connect(nano) as wire:
        turn = await wire.start("Good morning.")
        await eventually(lambda: any(stream.ended for stream in list(pipeline.vocoder._watchlist.streams.values())))
        await wire.send("cancel", turn)
        assert (await wire.finish(turn)).outcome == "cancelled"
        await eventually(lambda: pipeline.stats().vocoder_streams == 0)


async def test_after_a_cancel_at_any_moment_nothing_more_comes_and_the_socket_carries_on(nano):
    async with connect(nano) as wire:
        before = await wire.speak("Good morning.")
        for events in (0, 1, 2, 5, 9):
            turn = await wire.start(LONG_TEXT)
            while len(turn.events) < events:
                await wire.receive()
            await wire.send("cancel", turn)
            await wire.send("cancel", turn)
            assert (await wire.finish(turn)).outcome == "cancelled"
        await eventually(nano.is_idle)
        after = await wire.speak("Good morning.")
    assert np.abs(after.samples.astype(int) - before.samples).max() < 100


async def test_a_listener_who_is_about_to_run_dry_gets_each_frame_as_it_is_made(nano, monkeypatch):
    monkeypatch.setattr(nano.pipeline.vocoder._policy, "_low_lead_s", 1e6)
    async with connect(nano) as wire:
        with Gate(nano, monkeypatch) as gate:
            turn = await wire.start(SENTENCE)
            gate.allow(FIRST_AUDIO_STEPS)
            await eventually(lambda: gate.is_holding)
            await wire.until("audio", turn)
            for _ in range(3):
                chunks = len(turn.of("audio"))
                gate.allow(1)
                while len(turn.of("audio")) == chunks:
                    await wire.receive()
        assert (await wire.finish(turn)).outcome == "stop"


async def test_metrics_count_a_turn(nano):
    names = ("turns_total", "first_audio_seconds_count", "audio_seconds_total", "step_seconds_count")
    before = [nano.metric(name) for name in names]
    async with connect(nano) as wire:
        turn = await wire.speak("Good morning.")
    turns, first_audios, audio_s, steps = (nano.metric(name) - value for name, value in zip(names, before))
    assert (turns, first_audios, audio_s) == (1, 1, pytest.approx(turn.seconds))
    assert steps >= len(turn.samples) / 1024
    assert nano.metric("slots") == nano.metric("turns_limit") == 16
    assert nano.metric("kv_positions_used") < nano.metric("kv_positions")
