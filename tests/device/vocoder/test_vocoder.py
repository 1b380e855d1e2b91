import copy
import math
import random
from collections import defaultdict
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch

from streamtts.config.pipeline import VocoderConfig
from streamtts.device.actors.mailbox import Mailbox
from streamtts.device.engine import runner
from streamtts.device.engine.messages import Ended, Opened, StepOutput
from streamtts.device.vocoder.actor import Vocoder
from streamtts.device.vocoder.decoder import StreamDecoder
from streamtts.device.vocoder.policy import ChunkPolicy, Tuning
from streamtts.device.vocoder.timings import Timings
from streamtts.link.errors import SpeechError
from streamtts.link.speech import Audio, Ending
from streamtts.models.family import Codec
from streamtts.models.layers.conv import Signal
from streamtts.ops.graphs import GraphRunner
from tests.device.engine import accelerator
from tests.device.engine.harness import Driver, family_of


def start(ragged=False, slots=2, codec=None, trims_silence=False, tuning=None, **keys):
    decoder = StreamDecoder(codec or family_of().codec, GraphRunner(torch.device("cpu"), 0), slots)
    vocoder = Vocoder(
        decoder, ChunkPolicy(VocoderConfig(**keys), 22050, 1024, decoder.lag_samples, tuning), ragged, trims_silence
    )
    vocoder.outbox = Mailbox()
    return vocoder


def send(vocoder, opened=(), frames=None, ended=(), lead_ins=None):
    frames = frames or {}
    opened = [Opened(i, None, 1.0, lead_ins and lead_ins[i]) for i in opened]
    vocoder.receive(StepOutput(opened, [*frames], [*frames.values()], [], ended, 0.0))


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


@pytest.mark.parametrize("silent_frames", [0, 12])
def test_the_engine_is_told_once_how_long_the_first_sound_lasts_and_silence_does_not_count(monkeypatch, silent_frames):
    class Level(Codec):
        frame_shape, samples_per_frame = (1,), 1024

        def decode(self, frames, chunk=None):
            return Signal(frames.float().repeat_interleave(1024, 1), chunk)

    monkeypatch.setattr("streamtts.device.vocoder.actor.time", Mock(monotonic=lambda: 100.0))
    vocoder, told = start(codec=Level(), trims_silence=True), []
    vocoder.on_sounded = told.append
    send(vocoder, opened=[0])
    for level in [0] * silent_frames + [1] * 40:
        send(vocoder, frames={0: np.array([level])})
        events(vocoder)
    (sounded,) = told
    assert sounded.frames > silent_frames
    assert sounded.dry_at_s == pytest.approx(100 + (sounded.frames - silent_frames) * 1024 / 22050)


@pytest.mark.parametrize("copies_are_late", [False, True])
def test_a_full_batch_is_launched_before_the_last_is_waited_for(monkeypatch, copies_are_late):
    """One stream is cancelled in flight, and its slot goes to another. A second one ends in flight."""
    monkeypatch.setattr("streamtts.device.vocoder.actor.MAX_ROWS", 2)
    if copies_are_late:
        accelerator.install(monkeypatch)
        monkeypatch.setattr("streamtts.device.vocoder.decoder.HostBuffer", runner.HostBuffer)
        monkeypatch.setattr("streamtts.device.vocoder.decoder.Fence", runner.Fence)
    vocoder, clips = start(True, 4), family_of().voices["slow"].frames[:30].reshape(6, 5, -1)
    decoder = vocoder.decoder = Mock(
        wraps=vocoder.decoder, slots=4, frame_dtype=np.int64, tail_frames=0, frame_shape=(8,)
    )
    send(vocoder, opened=range(6))
    for frames in clips.swapaxes(0, 1):
        send(vocoder, frames=dict(enumerate(frames)))
    with torch.inference_mode():
        vocoder.work()
    send(vocoder, ended=[Ended(i, "stop" if i else "cancelled") for i in range(6)])
    heard = events(vocoder)
    assert [call[0] for call in decoder.method_calls[:4]] == ["launch", "launch", "resolve", "launch"]
    assert [type(event) for stream_id, event in heard if stream_id == 0] == [SpeechError]
    for i in range(1, 6):
        *chunks, _ = (event.samples if type(event) is Audio else None for stream_id, event in heard if stream_id == i)
        whole = family_of().codec.decode(torch.tensor(clips[i])[None]).values.flatten()
        np.testing.assert_allclose(np.concatenate(chunks), whole, atol=1e-5)


def test_on_a_cpu_decodes_under_load_follow_each_other_with_no_pause():
    tuning = Tuning(loaded_streams=2, pause_per_stream_s=100, longest_pause_s=100)
    vocoder, frame = start(max_chunk_s=0.05, tuning=tuning), family_of().voices["slow"].frames[0]
    opened = [Opened(i, math.inf, 1.0) for i in range(4)]
    vocoder.receive(StepOutput(opened, [0, 1], [frame, frame], [], [Ended(0, "stop"), Ended(1, "stop")], 0.0))
    assert [stream_id for stream_id, event in events(vocoder) if type(event) is Ending] == [0, 1]


def nano_with(**traits):
    codec = copy.copy(family_of().codec)
    vars(codec).update(traits)
    return codec


@pytest.mark.parametrize("seed", range(4))
def test_a_lead_in_and_repeats_of_the_last_frame_are_decoded_but_not_heard(seed):
    """Eight streams in three voices or none come and go, while the state of only two voices is kept."""
    rng, source, tail = random.Random(seed), family_of().voices["slow"].frames, [0, 1, 8, 8][seed]
    vocoder = start(True, rng.choice([2, 8]), nano_with(primed_voices=2, tail_frames=tail), max_chunk_s=0.2)
    lead_ins = [rng.choice([source[:0], source[10:11], source[20:23], source[30:41]]) for _ in range(8)]
    clips = [source[40 + 3 * i :][: rng.randint(1, 7)] for i in range(8)]
    waiting, left, heard = list(range(8)), {}, defaultdict(list)
    while waiting or left:
        frames = {i: left[i].pop(0) for i in left if rng.random() < 0.6}
        ended = [Ended(i, "stop" if i != 5 else "cancelled") for i in frames if not left[i]]
        opened = [waiting.pop()] if waiting and rng.random() < 0.5 else []
        left = {i: rest for i, rest in left.items() if rest} | {i: list(clips[i]) for i in opened}
        send(vocoder, opened, frames, ended, lead_ins)
        for stream_id, event in events(vocoder) if rng.random() < 0.6 or not left else ():
            heard[stream_id].append(event)
    for i in set(range(8)) - {5}:
        *chunks, ending = heard[i]
        frames = np.concatenate([lead_ins[i], clips[i], clips[i][-1:].repeat(tail, 0)])
        whole = family_of().codec.decode(torch.tensor(frames)[None]).values.flatten()
        wanted = whole[len(lead_ins[i]) * 1024 :][: len(clips[i]) * 1024]
        np.testing.assert_allclose(np.concatenate([chunk.samples for chunk in chunks]), wanted, atol=1e-5)
        assert np.array_equal(ending.frames, clips[i])
    assert vocoder.stream_count == 0


def test_a_voices_lead_in_is_decoded_once_and_before_any_speech_has_come():
    vocoder, lead_in = start(True, 8, nano_with(primed_voices=1)), family_of().voices["slow"].frames[:5]
    with patch.object(vocoder.decoder, "launch", wraps=vocoder.decoder.launch) as launch:
        send(vocoder, opened=range(3), lead_ins=[lead_in.copy() for _ in range(3)])
        assert events(vocoder) == []
        send(vocoder, frames=dict.fromkeys(range(3), lead_in[0]), ended=[Ended(i, "stop") for i in range(3)])
        assert len(events(vocoder)) == 6
    assert [feed.start for call in launch.call_args_list for feed in call.args[0]] == [0, 5, 5, 5]


@pytest.mark.parametrize("lead", [0, 2])
def test_a_segment_with_no_audio_is_an_error(lead):
    vocoder = start()
    send(vocoder, opened=[0], lead_ins=[family_of().voices["slow"].frames[:lead]], ended=[Ended(0, "stop")])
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


class Levels(Codec):
    """Each sample of a frame is silent unless the frame's code says that it has begun."""

    samples_per_frame, frame_shape = 1024, (1,)

    def decode(self, frames, chunk=None):
        return Signal((torch.arange(1024) >= frames).flatten(1)[..., None] * 0.5, chunk)


@pytest.mark.parametrize(("trims_silence", "chunks"), [(False, [1, 1, 1]), (True, [1, 2])])
def test_a_first_sound_too_short_to_start_on_waits_for_the_next_frame_if_the_silence_is_dropped(trims_silence, chunks):
    vocoder, sizes = start(codec=Levels(), trims_silence=trims_silence, low_lead_s=100), []
    send(vocoder, opened=[0])
    for begins_at in (1024, 1000, 0):
        send(vocoder, frames={0: np.array([begins_at])})
        vocoder._watchlist.timings = Timings(slowest_step_s=0.03, last_step_s=0.03)
        sizes += [len(event.samples) / 1024 for _, event in events(vocoder)]
    assert sizes == chunks


def test_books_that_wait_for_a_slot_do_not_count_as_load_and_live_requests_do():
    driver, vocoder = Driver(family_of(), slots=1), start()

    def is_loaded():
        with torch.inference_mode():
            driver.engine.work()
        for output in driver.engine.outbox.drain(wait=False):
            vocoder.receive(output)
        return vocoder._watchlist.margins.is_loaded

    driver.submit("Hello there, and welcome.")
    books = [driver.submit("Hello.", is_background=True) for _ in range(20)]
    assert not is_loaded()
    for _ in range(7):
        driver.submit("Hello.")
    assert is_loaded()
    for book in books:
        driver.abort(book)
    assert is_loaded()
