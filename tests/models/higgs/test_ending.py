"""What keeps a segment from ending in a hiss."""

import numpy as np
import pytest
import torch

from streamtts.config.pipeline import PipelineConfig, VocoderConfig
from streamtts.device.actors.mailbox import Mailbox
from streamtts.device.encoder.actor import EncodeJob, Encoder
from streamtts.device.engine.messages import Ended, Opened, StepOutput
from streamtts.device.startup import default_voice
from streamtts.device.startup.loading import load_pipeline
from streamtts.device.startup.running import warm_up
from streamtts.device.vocoder.actor import Vocoder
from streamtts.device.vocoder.decoder import StreamDecoder
from streamtts.device.vocoder.policy import ChunkPolicy
from streamtts.link.speech import Ending
from streamtts.models.higgs.ending import end_in_silence
from streamtts.ops.graphs import GraphRunner
from tests.models.higgs import cases

CPU, SECOND = GraphRunner(torch.device("cpu"), 0), 24000
SPEECH = cases.clip(SECOND).numpy()
ROOM_TONE = np.random.default_rng(0).normal(0, 0.002, SECOND).astype("f")


def replies(actor, *messages):
    actor.outbox = Mailbox()
    with torch.inference_mode():
        for message in messages:
            actor.receive(message)
        while actor.work():
            pass
    return [delivery.event for batch in actor.outbox.drain(wait=False) for delivery in batch]


def test_a_segment_is_decoded_as_if_its_last_frame_came_eight_times_more(higgs):
    frames, decoder = cases.codes(12), StreamDecoder(higgs.codec, CPU, 1)
    vocoder = Vocoder(decoder, ChunkPolicy(VocoderConfig(), SECOND, 960, decoder.lag_samples), False)
    *chunks, ending = replies(vocoder, StepOutput([Opened(0, None, 1.0)], [0] * 12, frames, [], [Ended(0, "stop")], 0))
    held, bare = (
        higgs.codec.decode(torch.tensor(np.concatenate([frames, frames[-1:].repeat(count, 0)]))[None]).values.flatten()
        for count in (8, 0)
    )
    np.testing.assert_allclose(np.concatenate([chunk.samples for chunk in chunks]), held[: len(bare)], atol=5e-6)
    assert (held[: len(bare)] - bare).abs().max() > 0.01
    assert np.array_equal(ending.frames, frames)


@pytest.mark.parametrize("after", [ROOM_TONE[:0], ROOM_TONE, 0 * ROOM_TONE], ids=["cut", "room tone", "silence"])
def test_a_clip_keeps_its_speech_and_fades_into_400_ms_of_silence(after):
    clip = np.concatenate([SPEECH, after])
    ended = end_in_silence(clip)
    kept = SECOND if len(after) else int(0.95 * SECOND)
    assert np.array_equal(ended[:kept], SPEECH[:kept]) and np.array_equal(clip[:SECOND], SPEECH)
    assert len(ended) == kept + 0.45 * SECOND
    assert not ended[-9600:].any() and np.abs(ended[-9624:]).max() < 0.02


def test_every_clip_that_the_server_encodes_is_ended_so(higgs):
    (encoded,) = replies(Encoder(higgs, CPU), EncodeJob(0, SPEECH))
    assert encoded.reference.frames.tolist() == higgs.cloner.encode(torch.tensor(end_in_silence(SPEECH))).tolist()
    assert len(encoded.reference.frames) == 25 + 10


async def test_the_recorded_default_voice_is_ended_so(higgs_folder, monkeypatch):
    async def take(pipeline, seed, max_frames):
        return Ending("stop", 0, cases.codes(100)), SPEECH

    monkeypatch.setattr(default_voice, "_record", take)
    pipeline = load_pipeline(PipelineConfig(model=str(higgs_folder), device="cpu", warmups=()))
    await warm_up(pipeline)
    await pipeline.stop()
    voice = pipeline.voices["default"]
    assert voice.text == default_voice.TEXT
    assert voice.frames.tolist() == pipeline.family.cloner.encode(torch.tensor(end_in_silence(SPEECH))).tolist()
