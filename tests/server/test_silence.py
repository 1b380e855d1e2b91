"""The model's own silence. nano has none before its speech, so a fake device plays its speech with some added."""

import asyncio

import numpy as np
import pytest

from streamtts.bench.wer import packed_word_error
from streamtts.session.audio.silence import Trimmer
from tests.fake import RATE, fake_server
from tests.server.wire import connect

# They begin softly.
TEXTS = ["Have a look at the fifth floor.", "Fish swim here.", "Thin ice is hard to see."]


@pytest.fixture(scope="module")
def speech(server):
    async def record():
        async with connect(server) as wire:
            return {text: (await wire.speak(text, sample_rate=RATE)).samples / 32768 for text in TEXTS}

    return asyncio.run(record())


def hiss(seconds, rms=1e-4):
    return np.random.default_rng(0).normal(0, rms, round(seconds * RATE))


def padded(speech, before_s=0.5, after_s=0.3, gain=1.0):
    return lambda request: np.concatenate([hiss(before_s), gain * speech[request.text], hiss(after_s)]).astype("f")


async def speak(render, *texts, **keys):
    with fake_server(render=render, **keys) as server:
        async with connect(server) as wire:
            return [await wire.speak(text) for text in texts]


@pytest.mark.parametrize("gain", [1, 0.03], ids=["usual", "quiet"])
async def test_the_silence_goes_and_the_first_sound_is_whole(speech, gain):
    turns = await speak(padded(speech, after_s=0, gain=gain), *TEXTS)
    for text, turn in zip(TEXTS, turns):
        lost_s = (len(speech[text]) - len(turn.samples)) / RATE
        assert -0.02 < lost_s <= np.argmax(np.abs(gain * speech[text]) > 0.0015) / RATE
    if gain == 1:
        assert packed_word_error(TEXTS, [turn.samples for turn in turns], RATE) <= 0.15


async def test_trim_silence_false_gives_the_models_own_samples(speech):
    (turn,) = await speak(padded(speech), f"{TEXTS[0]} [pause:1s] {TEXTS[1]}", trim_silence=False)
    assert len(turn.samples) == len(speech[TEXTS[0]]) + len(speech[TEXTS[1]]) + (2 * 0.8 + 1) * RATE


@pytest.mark.parametrize("word_times", ["attention", "estimated"])
async def test_a_break_lasts_as_long_as_asked_and_word_times_follow(speech, word_times):
    text = f'{TEXTS[0]} <break time="900ms"/> {TEXTS[1]}'
    (turn,) = await speak(padded(speech), text, info={"word_times": word_times})
    loud = np.flatnonzero(np.abs(turn.samples) >= 0.003 * 32768)
    gap = np.diff(loud).argmax()
    assert (loud[gap + 1] - loud[gap]) / RATE == pytest.approx(0.9, abs=0.04)
    starts = {word["text"]: word["start"] for word in turn.words}
    assert (starts["Have"], starts["Fish"]) == pytest.approx((0, loud[gap + 1] / RATE), abs=0.08)


async def test_a_segment_that_never_grows_loud_is_sent_whole_or_cut_off_and_does_not_pass_for_speech():
    short, endless = await speak(lambda request: hiss(len(request.text)).astype("f"), "Hi", "Hello there")
    assert (short.outcome, short.seconds) == ("length", 2)
    assert endless.outcome == "length" and 4 < endless.seconds < 4.5


@pytest.mark.parametrize("noise_rms", [0, 1e-4, 7e-4])
@pytest.mark.parametrize("seed", range(5))
def test_a_breath_before_the_first_loud_sample_is_kept_however_the_audio_is_cut(seed, noise_rms):
    rng = np.random.default_rng(seed)
    silence, breath = rng.uniform(-1, 1, RATE // 2) * noise_rms * 3**0.5, rng.uniform(-0.0025, 0.0025, RATE // 10)
    samples, trimmer = np.concatenate([silence, breath, np.full(500, 0.2)]).astype("f"), Trimmer(RATE)
    kept = np.concatenate(
        [trimmer.push(part) for part in np.split(samples, np.sort(rng.integers(len(samples), size=9)))]
    )
    assert np.array_equal(kept, samples[len(silence) - RATE // 100 :])
