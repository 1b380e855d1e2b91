import random
from collections import defaultdict

import numpy as np
import pytest
import torch

from streamtts.accel.graphs import GraphRunner
from streamtts.actors.mailbox import Mailbox
from streamtts.config.pipeline import VocoderConfig
from streamtts.contract.speech import Audio, Ending
from streamtts.engine.messages import Ended, Opened, StepOutput
from streamtts.vocoder.actor import Vocoder
from streamtts.vocoder.decoder import StreamDecoder
from streamtts.vocoder.policy import ChunkPolicy, Stream
from tests.engine.harness import family_of


def start(ragged=False, slots=2, **keys):
    decoder = StreamDecoder(family_of(), GraphRunner(torch.device("cpu"), 0), slots)
    vocoder = Vocoder(decoder, ChunkPolicy(VocoderConfig(**keys), 22050, 1024, decoder.lag_samples), ragged)
    vocoder.outbox = Mailbox()
    return vocoder


def send(vocoder, opened=(), frames=None, ended=()):
    frames = frames or {}
    vocoder.receive(StepOutput([Opened(i, None, 1.0) for i in opened], [*frames], [*frames.values()], [], ended, 0.0))


def events(vocoder):
    with torch.inference_mode():
        while vocoder.work():
            pass
    return [(delivery.id, delivery.event) for batch in vocoder.outbox.drain(wait=False) for delivery in batch]


@pytest.mark.parametrize("seed", range(4))
def test_streamed_audio_equals_a_one_pass_decode_for_any_chunking(seed):
    """Five streams, one of them cancelled, share two slots and arrive at random paces."""
    rng, source = random.Random(seed), family_of().voices["slow"].frames
    vocoder, heard = start(ragged=seed % 2, max_chunk_s=rng.choice([0.05, 0.2, 0.64])), defaultdict(list)
    clips = [source[7 * i :][:length] for i, length in enumerate([9, 1, 2, 13, rng.randint(3, 20)])]
    left = {i: list(clip) for i, clip in enumerate(clips)}
    send(vocoder, opened=left)
    while left:
        frames = {i: left[i].pop(0) for i in left if rng.random() < 0.6}
        ended = [Ended(i, "stop" if i else "cancelled") for i in frames if not left[i]]
        left = {i: rest for i, rest in left.items() if rest}
        send(vocoder, frames=frames, ended=ended)
        for stream_id, event in events(vocoder) if rng.random() < 0.5 or not left else ():
            heard[stream_id].append(event)
    for stream_id in range(1, 5):
        *chunks, ending = heard[stream_id]
        whole = family_of().codec.decode(torch.tensor(clips[stream_id])[None]).values.flatten()
        np.testing.assert_allclose(np.concatenate([chunk.samples for chunk in chunks]), whole, atol=1e-5)
        assert np.array_equal(ending.frames, clips[stream_id])
    assert vocoder.stream_count == 0


def test_a_segment_with_no_audio_is_an_error():
    vocoder = start()
    send(vocoder, opened=[0], ended=[Ended(0, "stop")])
    assert [event.code for _, event in events(vocoder)] == ["no_audio"]


def test_a_failed_decode_ends_only_the_streams_in_it(monkeypatch):
    vocoder, frame = start(), family_of().voices["slow"].frames[0]
    send(vocoder, opened=[0, 1], frames={0: frame, 1: frame}, ended=[Ended(0, "stop")])
    with monkeypatch.context() as patch:
        patch.setattr(family_of().codec, "decode", lambda *args: 1 / 0)
        assert [(stream_id, event.code) for stream_id, event in events(vocoder)] == [(0, "internal")]
    send(vocoder, ended=[Ended(1, "stop")])
    assert [(stream_id, type(event)) for stream_id, event in events(vocoder)] == [(1, Audio), (1, Ending)]


def test_a_sample_that_is_not_a_number_ends_only_its_own_stream(monkeypatch):
    vocoder, frame, decode = start(), family_of().voices["slow"].frames[0], family_of().codec.decode

    def spoil_second_row(*args):
        signal = decode(*args)
        signal.values[1, signal.lag + 100] = torch.nan
        return signal

    monkeypatch.setattr(family_of().codec, "decode", spoil_second_row)
    send(vocoder, opened=[0, 1], frames={0: frame, 1: frame}, ended=[Ended(0, "stop"), Ended(1, "stop")])
    (_, audio), (_, ending), (failed_id, error) = events(vocoder)
    assert (type(audio), type(ending), failed_id) == (Audio, Ending, 1)
    assert "not numbers" in error.message


@pytest.mark.parametrize("step_s", [0.003, 0.01, 0.03])
def test_chunks_grow_with_the_lead_and_each_arrives_before_the_last_has_played(step_s):
    """On a simulated clock, with Higgs' geometry and a decode as slow as a step."""
    policy, stream, sizes = ChunkPolicy(VocoderConfig(), 24000, 960, 9458), Stream(0, None, 1.0), []
    for step in range(1, 400):
        policy.saw_step(step_s)
        policy.saw_decode(step_s)
        stream.frames.append(None)
        if policy.due([stream], step * step_s):
            arrival_s = (step + 1) * step_s
            assert stream.dry_at_s is None or arrival_s <= stream.dry_at_s
            sizes.append(policy.unfed(stream))
            policy.sent(stream, sizes[-1] * 960 - (0 if stream.fed else 9458), arrival_s)
            stream.fed = step
    assert sizes[0] <= 13
    assert sizes[-1] == policy.max_frames


def test_a_new_stream_yields_to_those_running_dry_but_not_for_ever():
    """On a simulated clock: each decode serves one stream, and four playing streams are more than it can feed."""
    policy, streams, order = ChunkPolicy(VocoderConfig(), 24000, 960, 0), [Stream(i, 0.01, 1.0) for i in range(4)], []
    streams.append(Stream(4, None, 1.0))
    for decode in range(1, 100):
        for stream in streams:
            stream.frames += [None] * policy.max_frames
        chosen = policy.due(streams, decode * 0.25)[0]
        chosen.fed += policy.max_frames
        policy.sent(chosen, policy.max_frames * 960, (decode + 1) * 0.25)
        order.append(chosen.id)
    assert 4 in order
    assert 2 <= order.index(4) * 0.25 <= 3
