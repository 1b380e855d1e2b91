"""The count of seats follows the audio that the device makes."""

import asyncio
import random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from streamtts.config.pipeline import EngineConfig, PipelineConfig
from streamtts.device import pipeline as pipeline_module
from streamtts.device.seats import WINDOW_S, SeatMeter, next_seats, seats_at
from streamtts.device.startup.loading import load_pipeline
from streamtts.link.speech import Audio, SegmentRequest
from tests.fake import fake_server
from tests.server.wire import connect
from tests.serving import eventually


@pytest.mark.parametrize(
    ("xrt", "speaking", "seats"),
    [(0, 0, 100), (30, 2, 100), (0, 2, 100), (100, 80, 100), (200, 50, 135), (100, 90, 92), (40, 60, 67)],
    ids=["idle", "a small batch", "one stall", "room to spare", "it shows more", "nearly full", "falling behind"],
)
def test_seats_rise_on_proof_and_fall_only_at_the_limit(xrt, speaking, seats):
    assert next_seats(100, xrt, speaking, slots=256) == seats


@pytest.mark.parametrize("seed", range(5))
def test_from_any_first_count_seats_find_the_device_again_after_it_slows_and_after_it_recovers(seed):
    rng, now_s = random.Random(seed), 0.0
    meter = SeatMeter(rng.randint(1, 1000), now_s)
    for limit_xrt in (1000, 300, 1000):
        for _ in range(2000):  # every seat is wanted, and a batch of 100 reaches half of the limit
            now_s += (step_s := rng.uniform(0.01, 0.03))
            meter.record(meter.seats, step_s * limit_xrt * meter.seats / (meter.seats + limit_xrt / 10), 1000, now_s)
        assert 0.7 * limit_xrt < meter.seats < 0.85 * limit_xrt


async def test_a_pipeline_counts_audio_as_it_will_be_heard_and_tells_its_engine_of_seats_and_of_first_sounds(
    monkeypatch,
):
    clock, counts = SimpleNamespace(monotonic=lambda: 0.0), []
    monkeypatch.setattr(pipeline_module, "time", clock)
    keys = {"random_weights": True, "random_frames": 110, "warmups": ()}
    pipeline = load_pipeline(PipelineConfig(device="cpu", **keys))
    pipeline.on_seats = counts.append
    scheduler = pipeline.engine.scheduler
    scheduler.sounded = Mock(wraps=scheduler.sounded)
    pipeline.start()
    pipeline.set_seats(1, follows_device=True)

    async def speak():
        with pipeline.speak(SegmentRequest(text="Hello.", speed=0.25)) as segment:
            return sum([len(event.samples) async for event in segment if isinstance(event, Audio)])

    try:
        heard_s = await speak() / pipeline.info.sample_rate / 0.25
        clock.monotonic = lambda: WINDOW_S
        pipeline.speak(SegmentRequest(text="Hello.")).cancel()
        assert counts == [(seats_at(heard_s / WINDOW_S, pipeline.slots) + 2) // 2] and counts[0] > 2
        await eventually(lambda: scheduler.seats == counts[0])
        assert scheduler.sounded.call_args_list[0].args[0] == 0
    finally:
        await pipeline.stop()


def test_the_kv_pool_holds_more_segments_when_they_are_short():
    pipeline = load_pipeline(PipelineConfig(device="cpu", engine=EngineConfig(kv_positions=1024)))
    assert pipeline.slots == 2
    pipeline.engine.stats = replace(pipeline.engine.stats, running=2, kv_positions_used=512)
    assert pipeline.slots == 4


async def test_the_server_admits_as_many_as_the_device_now_has_seats_for():
    with fake_server(limits={"queued_turns": 0}) as server:
        async with connect(server) as wire:
            for seats in (2, server.model.capacity + 1):
                server.loop.call_soon_threadsafe(server.model.on_seats, seats)
                assert await asyncio.to_thread(server.metric, "turns_limit") == seats
                with server.model.gate():
                    *admitted, refused = [await wire.start("Hello.") for _ in range(seats + 1)]
                    assert (await wire.finish(refused)).outcome == "overloaded"
                assert {(await wire.finish(turn)).outcome for turn in admitted} == {"stop"}
