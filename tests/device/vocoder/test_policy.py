"""The policy on a simulated clock, with Higgs' geometry."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest

from streamtts.config.pipeline import VocoderConfig
from streamtts.device.engine.messages import Ended
from streamtts.device.vocoder.policy import MAX_ROWS, ChunkPolicy, Tuning
from streamtts.device.vocoder.stream import Stream
from streamtts.device.vocoder.watchlist import Watchlist
from streamtts.session.audio.stretch import Stretcher

RATE, HOP, LAG = 24000, 960, 9458
UNLOADED = Tuning(loaded_streams=math.inf)


def watching(*streams, lag=0, tuning=None):
    policy = ChunkPolicy(VocoderConfig(), RATE, HOP, lag, tuning)
    watchlist = Watchlist(policy)
    for stream in streams:
        watchlist.add(stream)
    return policy, watchlist


@pytest.mark.parametrize("step_s", [0.003, 0.01, 0.03])
def test_chunks_grow_with_the_lead_and_each_arrives_before_the_last_has_played(step_s):
    """A decode is as slow as a step."""
    stream, sizes = Stream(0, None, 1.0), []
    policy, watchlist = watching(stream, lag=LAG)
    for step in range(1, 400):
        watchlist.timings.record_step(step_s)
        watchlist.timings.record_decode(step_s)
        watchlist.extend([0], [None])
        if watchlist.due(step * step_s).streams:
            arrival_s = (step + 1) * step_s
            assert stream.dry_at_s is None or arrival_s <= stream.dry_at_s
            sizes.append(policy.unfed(stream))
            watchlist.sent(stream, sizes[-1] * HOP - (0 if stream.fed else 9458), arrival_s)
            stream.fed = step
    assert sizes[0] <= 13
    assert sizes[-1] == policy.max_frames


def test_a_new_stream_yields_to_those_running_dry_but_not_for_ever():
    """Each decode serves one stream, and four playing streams are more than it can feed."""
    (policy, watchlist), order = watching(*(Stream(i, 0.01, 1.0) for i in range(4)), Stream(4, None, 1.0)), []
    for decode in range(1, 100):
        for _ in range(policy.max_frames):
            watchlist.extend(range(5), [None] * 5)
        chosen = watchlist.due(decode * 0.25).streams[0]
        chosen.fed += policy.max_frames
        watchlist.sent(chosen, policy.max_frames * HOP, (decode + 1) * 0.25)
        order.append(chosen.id)
    assert 4 in order
    assert 2 <= order.index(4) * 0.25 <= 3


@pytest.mark.parametrize("seed", range(3))
def test_a_playing_stream_is_due_exactly_when_it_is_low_full_or_ended(seed):
    """The watchlist does not look at every stream in every step, and must miss none for that."""
    rng, config = random.Random(seed), VocoderConfig()
    policy, watchlist = watching(*(Stream(i, rng.uniform(0.01, 3), 1.0) for i in range(30)), tuning=UNLOADED)
    for step in range(300):
        now_s, live = step * 0.0203, [stream for stream in watchlist.streams.values() if not stream.ended]
        ids = [stream.id for stream in live if rng.random() < (stream.id + 1) / 30]
        watchlist.extend(ids, [None] * len(ids))
        if rng.random() < 0.05:
            watchlist.end(rng.choice(live), Ended(0, "stop"), 0)
        due, low_at_s = watchlist.due(now_s).streams, now_s + config.low_lead_s
        wanted = {
            stream
            for stream in watchlist.streams.values()
            if stream.ended or policy.unfed(stream) >= (1 if stream.dry_at_s < low_at_s else policy.max_frames)
        }
        assert set(due) == wanted
        for stream in due[: rng.randint(0, 12)]:
            watchlist.sent(stream, policy.unfed(stream) * HOP, now_s)
            stream.fed = len(stream.frames)
            if stream.ended:
                watchlist.remove(stream)


def serve(clients, step_s, speed=1.0, stall_s=0.0, transit_s=0.0, tuning=None):
    """Clients ask for one segment after another. Every decode and chunk delays the next step, as the GIL makes it.

    Counts what happens in the last 4 s of 8. The stall comes at 2 s. A chunk takes up to `transit_s` to arrive.
    """
    (policy, watchlist), ids, rng = watching(lag=LAG, tuning=tuning), itertools.count(), random.Random(0)
    now_s, stepped_at_s, lengths, counts, heard_until_s = 0.0, 0.0, {}, Counter(), {}
    while now_s < 8:
        if len(watchlist.streams) < clients:
            for _ in range(min(4, clients - len(watchlist.streams))):
                watchlist.add(stream := Stream(next(ids), None, speed))
                lengths[stream] = rng.randint(70, 160)
        now_s += step_s
        if now_s > 2:
            now_s, stall_s = now_s + stall_s, 0
        watchlist.timings.record_step(now_s - stepped_at_s)
        stepped_at_s, tally = now_s, counts if now_s > 4 else Counter()
        watchlist.extend([stream.id for stream in lengths], [b""] * len(lengths))
        tally.update(steps=1, frames=len(lengths))
        for stream in [stream for stream, length in lengths.items() if len(stream.frames) == length]:
            watchlist.end(stream, Ended(stream.id, "stop"), 0)
            del lengths[stream]
        while batch := watchlist.due(now_s).streams[:MAX_ROWS]:
            now_s += (decode_s := 0.001 + 0.0001 * len(batch))
            watchlist.timings.record_decode(decode_s)
            watchlist.last_decode_at_s = now_s
            tally.update(decodes=1, chunks=len(batch))
            for stream in batch:
                arrival_s = now_s + rng.uniform(0, transit_s)
                tally["gaps"] += heard_until_s.setdefault(stream, arrival_s) < arrival_s
                heard, stream.fed = stream.fed, stream.fed + min(policy.unfed(stream), policy.max_frames)
                watchlist.sent(stream, samples := stream.fed * HOP - max(LAG, heard * HOP), now_s)
                heard_until_s[stream] = max(heard_until_s[stream], arrival_s) + samples / RATE / speed
                if not policy.unfed(stream) and stream.ended:
                    watchlist.remove(stream)
    return counts


@pytest.mark.parametrize(("clients", "step_s"), [(16, 0.0035), (64, 0.0045), (256, 0.008), (256, 0.02)])
def test_a_crowd_takes_fewer_decodes_and_chunks_and_has_no_gaps(clients, step_s):
    crowd, eager = serve(clients, step_s), serve(clients, step_s, tuning=UNLOADED)
    assert crowd["gaps"] == 0
    assert crowd["frames"] > eager["frames"]
    assert crowd["decodes"] / crowd["frames"] < 0.85 * eager["decodes"] / eager["frames"]
    assert crowd["chunks"] / crowd["frames"] < 0.85 * eager["chunks"] / eager["frames"]


def test_a_crowd_that_has_run_dry_recovers_though_chunks_of_one_frame_could_not_keep_up():
    counts = serve(512, 0.015, stall_s=1.5)
    assert counts["gaps"] == 0
    assert counts["frames"] > 6 * counts["chunks"]


def test_a_throng_has_no_gaps_though_its_chunks_queue_on_their_way():
    assert serve(560, 0.01, transit_s=0.05)["gaps"] == 0
    assert serve(560, 0.01, transit_s=0.05, tuning=Tuning(queueing_streams=math.inf))["gaps"] > 0


def test_the_last_streams_to_end_do_not_wait_for_a_step_that_will_not_come():
    streams = [Stream(i, 100.0, 1.0) for i in range(8)]
    _, watchlist = watching(*streams)
    watchlist.extend(range(8), [b""] * 8)
    watchlist.last_decode_at_s = 1.0
    for stream in streams:
        assert watchlist.due(1.0).streams == []
        watchlist.end(stream, Ended(stream.id, "stop"), 0)
    assert watchlist.due(1.0).streams == streams


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.2, 4])
def test_a_listener_at_another_speed_has_no_less_audio_than_the_policy_counts(speed):
    (_, watchlist), stream, stretcher = watching(), Stream(0, None, speed), Stretcher(RATE, speed)
    rng, heard_s = np.random.default_rng(0), 0.0
    for size in [2 * HOP, *rng.integers(1, HOP, 30)]:
        heard_s += len(stretcher.push(rng.normal(size=size).astype("f"))) / RATE
        watchlist.sent(stream, size, 0.0)
        assert 0 <= heard_s - stream.dry_at_s <= stream.held_s


def test_what_a_change_of_speed_holds_back_is_not_counted_again_after_a_gap():
    (_, watchlist), stream = watching(), Stream(0, None, 4.0)
    for now_s in (0.0, 1.0, 1.0):
        watchlist.sent(stream, HOP, now_s)
    assert stream.dry_at_s == pytest.approx(1.02)


@pytest.mark.parametrize("neighbours", [0, 20])
def test_frames_that_are_held_go_out_in_time_though_no_more_come(neighbours):
    """As when a segment's text has stalled. The watchlist is asked only at the times that it names."""
    stream, now_s = Stream(0, 2.0, 1.0), 0.0
    _, watchlist = watching(stream, *(Stream(1 + i, 100.0, 1.0) for i in range(neighbours)))
    watchlist.timings.record_step(0.01)
    watchlist.extend([0], [b""])
    while not (due := watchlist.due(now_s)).streams:
        assert now_s < due.next_at_s < 2
        now_s = due.next_at_s + 1e-9
    assert due.streams == [stream]
    assert now_s > 1.8
