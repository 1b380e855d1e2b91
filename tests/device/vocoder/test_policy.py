"""The policy on a simulated clock, with Higgs' geometry."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest

from streamtts.config.pipeline import VocoderConfig
from streamtts.device.engine.messages import Ended
from streamtts.device.vocoder import policy as policy_module
from streamtts.device.vocoder.policy import CROWD, MAX_ROWS, ChunkPolicy, Stream
from streamtts.session.audio.stretch import Stretcher

RATE, HOP, LAG = 24000, 960, 9458


@pytest.mark.parametrize("step_s", [0.003, 0.01, 0.03])
def test_chunks_grow_with_the_lead_and_each_arrives_before_the_last_has_played(step_s):
    """A decode is as slow as a step."""
    policy, stream, sizes = ChunkPolicy(VocoderConfig(), RATE, HOP, LAG), Stream(0, None, 1.0), []
    policy.add(stream)
    for step in range(1, 400):
        policy.saw_step(step_s)
        policy.saw_decode(step_s)
        policy.extend([0], [None])
        if policy.due(step * step_s):
            arrival_s = (step + 1) * step_s
            assert stream.dry_at_s is None or arrival_s <= stream.dry_at_s
            sizes.append(policy.unfed(stream))
            policy.sent(stream, sizes[-1] * HOP - (0 if stream.fed else 9458), arrival_s)
            stream.fed = step
    assert sizes[0] <= 13
    assert sizes[-1] == policy.max_frames


def test_a_new_stream_yields_to_those_running_dry_but_not_for_ever():
    """Each decode serves one stream, and four playing streams are more than it can feed."""
    policy, streams, order = ChunkPolicy(VocoderConfig(), RATE, HOP, 0), [Stream(i, 0.01, 1.0) for i in range(4)], []
    streams.append(Stream(4, None, 1.0))
    for stream in streams:
        policy.add(stream)
    for decode in range(1, 100):
        for _ in range(policy.max_frames):
            policy.extend(range(5), [None] * 5)
        chosen = policy.due(decode * 0.25)[0]
        chosen.fed += policy.max_frames
        policy.sent(chosen, policy.max_frames * HOP, (decode + 1) * 0.25)
        order.append(chosen.id)
    assert 4 in order
    assert 2 <= order.index(4) * 0.25 <= 3


@pytest.mark.parametrize("seed", range(3))
def test_a_playing_stream_is_due_exactly_when_it_is_low_full_or_ended(seed, monkeypatch):
    """The policy does not look at every stream in every step, and must miss none for that."""
    monkeypatch.setattr(policy_module, "CROWD", math.inf)
    rng, config = random.Random(seed), VocoderConfig()
    policy, streams = ChunkPolicy(config, RATE, HOP, 0), [Stream(i, rng.uniform(0.01, 3), 1.0) for i in range(30)]
    for stream in streams:
        policy.add(stream)
    for step in range(300):
        now_s, live = step * 0.02, [stream for stream in policy.streams.values() if not stream.ended]
        ids = [stream.id for stream in live if rng.random() < (stream.id + 1) / 30]
        policy.extend(ids, [None] * len(ids))
        if rng.random() < 0.05:
            policy.end(rng.choice(live), Ended(0, "stop"), 0)
        due, low_at_s = policy.due(now_s), now_s + config.low_lead_s
        wanted = {
            stream
            for stream in policy.streams.values()
            if stream.ended or policy.unfed(stream) >= (1 if stream.dry_at_s < low_at_s else policy.max_frames)
        }
        assert set(due) == wanted
        for stream in due[: rng.randint(0, 12)]:
            policy.sent(stream, policy.unfed(stream) * HOP, now_s)
            stream.fed = len(stream.frames)
            if stream.ended:
                policy.remove(stream)


def serve(clients, step_s, speed=1.0, stall_s=0.0, transit_s=0.0):
    """Clients ask for one segment after another. Every decode and chunk delays the next step, as the GIL makes it.

    Counts what happens in the last 4 s of 8. The stall comes at 2 s. A chunk takes up to `transit_s` to arrive.
    """
    policy, ids, rng = ChunkPolicy(VocoderConfig(), RATE, HOP, LAG), itertools.count(), random.Random(0)
    now_s, stepped_at_s, lengths, counts, heard_until_s = 0.0, 0.0, {}, Counter(), {}
    while now_s < 8:
        if len(policy.streams) < clients:
            for _ in range(min(4, clients - len(policy.streams))):
                policy.add(stream := Stream(next(ids), None, speed))
                lengths[stream] = rng.randint(70, 160)
        now_s += step_s
        if now_s > 2:
            now_s, stall_s = now_s + stall_s, 0
        policy.saw_step(now_s - stepped_at_s)
        stepped_at_s, tally = now_s, counts if now_s > 4 else Counter()
        policy.extend([stream.id for stream in lengths], [b""] * len(lengths))
        tally.update(steps=1, frames=len(lengths))
        for stream in [stream for stream, length in lengths.items() if len(stream.frames) == length]:
            policy.end(stream, Ended(stream.id, "stop"), 0)
            del lengths[stream]
        while batch := policy.due(now_s)[:MAX_ROWS]:
            now_s += (decode_s := 0.001 + 0.0001 * len(batch))
            policy.saw_decode(decode_s)
            policy.space_from(now_s)
            tally.update(decodes=1, chunks=len(batch))
            for stream in batch:
                arrival_s = now_s + rng.uniform(0, transit_s)
                tally["gaps"] += heard_until_s.setdefault(stream, arrival_s) < arrival_s
                heard, stream.fed = stream.fed, stream.fed + min(policy.unfed(stream), policy.max_frames)
                policy.sent(stream, samples := stream.fed * HOP - max(LAG, heard * HOP), now_s)
                heard_until_s[stream] = max(heard_until_s[stream], arrival_s) + samples / RATE / speed
                if not policy.unfed(stream) and stream.ended:
                    policy.remove(stream)
    return counts


@pytest.mark.parametrize(("clients", "step_s"), [(16, 0.0035), (64, 0.0045), (256, 0.008), (256, 0.02)])
def test_a_crowd_takes_fewer_decodes_and_chunks_and_has_no_gaps(clients, step_s, monkeypatch):
    crowd = serve(clients, step_s)
    monkeypatch.setattr(policy_module, "CROWD", math.inf)
    eager = serve(clients, step_s)
    assert crowd["gaps"] == 0
    assert crowd["frames"] > eager["frames"]
    assert crowd["decodes"] / crowd["frames"] < 0.85 * eager["decodes"] / eager["frames"]
    assert crowd["chunks"] / crowd["frames"] < 0.85 * eager["chunks"] / eager["frames"]


def test_a_crowd_that_has_run_dry_recovers_though_chunks_of_one_frame_could_not_keep_up():
    counts = serve(512, 0.015, stall_s=1.5)
    assert counts["gaps"] == 0
    assert counts["frames"] > 6 * counts["chunks"]


def test_a_throng_has_no_gaps_though_its_chunks_queue_on_their_way(monkeypatch):
    assert serve(560, 0.01, transit_s=0.05)["gaps"] == 0
    monkeypatch.setattr(policy_module, "THRONG", math.inf)
    assert serve(560, 0.01, transit_s=0.05)["gaps"] > 0


def test_the_last_streams_to_end_do_not_wait_for_a_step_that_will_not_come():
    policy, streams = ChunkPolicy(VocoderConfig(), RATE, HOP, 0), [Stream(i, 100.0, 1.0) for i in range(CROWD)]
    for stream in streams:
        policy.add(stream)
    policy.extend(range(CROWD), [b""] * CROWD)
    policy.space_from(1.0)
    for stream in streams:
        assert policy.due(1.0) == []
        policy.end(stream, Ended(stream.id, "stop"), 0)
    assert policy.due(1.0) == streams


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.2, 4])
def test_a_listener_at_another_speed_has_no_less_audio_than_the_policy_counts(speed):
    policy, stream, stretcher = (
        ChunkPolicy(VocoderConfig(), RATE, HOP, 0),
        Stream(0, None, speed),
        Stretcher(RATE, speed),
    )
    rng, heard_s = np.random.default_rng(0), 0.0
    for size in [2 * HOP, *rng.integers(1, HOP, 30)]:
        heard_s += len(stretcher.push(rng.normal(size=size).astype("f"))) / RATE
        policy.sent(stream, size, 0.0)
        assert 0 <= heard_s - stream.dry_at_s <= stream.held_s


def test_what_a_change_of_speed_holds_back_is_not_counted_again_after_a_gap():
    policy, stream = ChunkPolicy(VocoderConfig(), RATE, HOP, 0), Stream(0, None, 4.0)
    for now_s in (0.0, 1.0, 1.0):
        policy.sent(stream, HOP, now_s)
    assert stream.dry_at_s == pytest.approx(1.02)
