"""What comes out of a real websocket, as Whisper and a ruler find it."""

import asyncio

import numpy as np
import pytest
import torch

from streamtts.bench.sentences import SENTENCES
from streamtts.bench.wer import packed_word_error
from tests.server.wire import PATIENT, SENTENCE, connect, is_voice, record_requests
from tests.serving import serving


@pytest.fixture(scope="module")
def unvoiced():
    with serving(voices={"unreferenced": None}, timeouts=PATIENT, hang_timeout_s=600) as server:
        yield server


async def speak_all(server, texts, clients, **options):
    async def client(indices):
        async with connect(server) as wire:
            return {index: await wire.speak(texts[index], seed=index, **options) for index in indices}

    shares = await asyncio.gather(*(client(range(first, len(texts), clients)) for first in range(clients)))
    return [shares[index % clients][index] for index in range(len(texts))]


@pytest.mark.parametrize(
    ("clients", "texts"),
    [
        pytest.param(1, SENTENCES[:16], id="alone"),
        pytest.param(8, SENTENCES[16:], id="8 at once", marks=pytest.mark.slow),
    ],
)
async def test_whisper_understands_everyday_sentences(nano, record_property, clients, texts):
    turns = await speak_all(nano, texts, clients)
    assert {turn.outcome for turn in turns} == {"stop"}
    word_error = packed_word_error(texts, [turn.samples for turn in turns], 22050)
    record_property("word_error", word_error)
    assert word_error <= 0.06


def voicing(samples):
    """The highest correlation of any loud 46 ms with itself one pitch period on: 0.1 for noise, 0.8 for a vowel."""
    frames = np.lib.stride_tricks.sliding_window_view(samples.astype(float), 1024)[::256]
    lags = (np.correlate(frame, frame, "full")[1023:] for frame in frames if frame.std() > 500)
    return max(lag[22050 // 400 : 22050 // 80].max() / lag[0] for lag in lags)


async def test_one_word_turns_are_words_every_time(nano):
    texts = ["No.", "Yes.", "Okay.", "Thanks.", "Sure.", "Hello.", "Stop!", "Why?"] * 6
    turns = await speak_all(nano, texts, 8)
    for turn in turns:
        assert turn.outcome == "stop"
        assert 0.2 < turn.seconds < 1.5
        assert voicing(turn.samples) > 0.5
        assert np.abs(turn.samples).max() > 3000
    assert packed_word_error(texts, [turn.samples for turn in turns], 22050) <= 0.15


async def test_slow_is_slower_than_fast_whether_or_not_the_voices_are_cached():
    with serving(timeouts=PATIENT) as server:
        async with connect(server) as wire:
            for hits in (0, 2):
                slow, fast = [await wire.speak(SENTENCE, voice=voice) for voice in ("slow", "fast")]
                assert slow.seconds > 1.25 * fast.seconds
                assert server.metric("prefix_hits_total") == hits


async def test_a_voice_is_one_speaker_across_sentences_turns_and_restarts(nano, monkeypatch):
    requests = record_requests(nano, monkeypatch)
    text = "Hello. I found your order. It ships Friday."
    async with connect(nano) as wire:
        before = await wire.speak(text)
        await wire.speak("Anything else?", seed=2)
    assert [request.index for request in requests] == [0, 1, 2, 0]
    assert all(is_voice(request.reference, nano.pipeline.voices["default"]) for request in requests)
    with serving(timeouts=PATIENT) as restarted:
        async with connect(restarted) as wire:
            after = await wire.speak(text)
    assert np.abs(after.samples.astype(int) - before.samples).max() < 100


async def test_a_voice_is_pinned_when_its_turn_starts(unvoiced, monkeypatch):
    requests, voices = record_requests(unvoiced, monkeypatch), unvoiced.pipeline.voices
    slow = voices["slow"]
    async with connect(unvoiced) as wire:
        turn = await wire.start(voice="slow")
        await wire.until("started", turn)
        monkeypatch.setitem(voices, "slow", voices["fast"])
        await wire.send("text", turn, text="Hello. Goodbye.")
        await wire.send("end", turn)
        await wire.finish(turn)
    assert [is_voice(request.reference, slow) for request in requests] == [True, True]


async def test_a_voice_with_no_reference_adopts_its_first_five_seconds(unvoiced, monkeypatch):
    requests = record_requests(unvoiced, monkeypatch)
    async with connect(unvoiced) as wire:
        opening = await wire.speak("Good morning.", voice="unreferenced")
        await wire.speak(f"Good morning. {SENTENCE * 3} Come in. Sit down.", voice="unreferenced")
    _, first, second, third, *_, fifth, sixth = requests
    assert first.reference is None
    assert second.reference.text == first.text
    assert len(second.reference.frames) * 1024 == len(opening.samples)
    assert third.reference.text == f"{first.text} {second.text}"
    assert is_voice(fifth.reference, sixth.reference)
    assert 5 <= len(sixth.reference.frames) * 1024 / 22050 < 8


def never_stop(server, monkeypatch):
    """Has the model repeat one frame for ever."""
    family = server.pipeline.family
    step, frame = family.lm.step, torch.tensor(server.pipeline.voices["default"].frames[8])

    def endless(hidden, rows):
        result = step(hidden, rows)
        valid = rows.steps >= family.lm.delay_steps
        return result._replace(frame=frame.expand_as(result.frame), valid=valid, done=torch.zeros_like(valid))

    monkeypatch.setattr(family.lm, "step", endless)


async def test_a_model_that_babbles_is_cut_off_by_text_length_and_the_turn_goes_on(unvoiced, monkeypatch):
    never_stop(unvoiced, monkeypatch)
    requests = record_requests(unvoiced, monkeypatch)
    async with connect(unvoiced) as wire:
        turn = await wire.speak("Okay. Fine.", voice="unreferenced")
    assert turn.outcome == "length"
    assert 6 < turn.seconds < 10
    assert [word["text"] for word in turn.words] == ["Okay.", "Fine."]
    assert [request.reference for request in requests] == [None, None], "babble was adopted as the voice"


async def test_a_model_that_falls_silent_is_cut_off_well_before_its_cap(monkeypatch):
    with serving(limits={"silence_s": 1}, timeouts=PATIENT) as server:
        async with connect(server) as wire:
            assert (await wire.speak(SENTENCE)).outcome == "stop"
            never_stop(server, monkeypatch)
            decode = server.pipeline.family.codec.decode

            def silent(*arguments):
                signal = decode(*arguments)
                signal.values.zero_()
                return signal

            monkeypatch.setattr(server.pipeline.family.codec, "decode", silent)
            turn = await wire.speak(SENTENCE)
    assert turn.outcome == "length"
    assert 1 < turn.seconds < 2
