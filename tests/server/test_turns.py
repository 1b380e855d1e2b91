"""What a turn makes of its text and options, and how long it waits for more."""

import asyncio

import numpy as np
import pytest

from streamtts.config import Config
from streamtts.device.host import Device
from streamtts.launch.local import local_link, local_parent
from streamtts.session.budget import Holding
from streamtts.session.options import TurnOptions
from streamtts.session.service import Service
from streamtts.session.text.script import Script
from tests.fake import LEVEL, RATE, FakeModel, fake_server
from tests.server.wire import SENTENCE, connect, is_voice

LARGE = {"joins_short_sentences": True, "opening_description": True}


def one_steady_second(request):
    return np.full(RATE, LEVEL, np.float32)


def texts(server):
    return [request.text for request in server.model.requests]


def assert_no_word_is_late(turn):
    sent_s, rate = 0, turn.of("started")[0]["sample_rate"]
    for event in turn.events:
        sent_s += len(event.get("data", b"")) / 2 / rate
        assert all(word["start"] >= sent_s - 0.001 for word in event.get("words", []))


@pytest.mark.parametrize(("speed", "rate"), [(1, 24000), (0.5, 8000), (2, 44100)])
async def test_a_pause_is_exact_at_any_speed_counts_in_word_times_and_is_no_runaway(speed, rate):
    text = "Hold. [pause:2.35s] Go."
    with fake_server(render=one_steady_second, info={"word_times": "estimated"}, limits={"silence_s": 1}) as server:
        async with connect(server) as wire:
            turn = await wire.speak(text, speed=speed, sample_rate=rate)
    assert np.sum(np.abs(turn.samples) < 32768 * LEVEL / 2) / rate == pytest.approx(2.35, abs=0.02)
    assert turn.seconds == pytest.approx(2 / speed + 2.35, abs=0.02)
    assert [word["text"] for word in turn.words] == text.split()
    assert 0 <= turn.words[-1]["start"] - (1 / speed + 2.35) < 0.1
    assert turn.outcome == "stop" and texts(server) == ["Hold.", "Go."]
    assert_no_word_is_late(turn)


@pytest.mark.parametrize("word_times", ["attention", "estimated"])
async def test_words_with_no_sound_come_no_later_than_the_pause_before_them(word_times):
    text = "One.\n\n## Two\n\n* * *\n\n<b></b> - Three."
    with fake_server(render=one_steady_second, info={"word_times": word_times}) as server:
        async with connect(server) as wire:
            turn = await wire.speak(text)
    assert "".join(word["text"] for word in turn.words).replace(" ", "") == "".join(text.split())
    assert turn.words[-2]["start"] == pytest.approx(1 + 0.6 + 1 + 1, abs=0.05)
    assert_no_word_is_late(turn)


async def test_volume_language_and_pronunciations_take_effect():
    with fake_server(render=one_steady_second, pronunciations={"SQL": "sequel", "GIF": "ghif"}) as server:
        async with connect(server) as wire:
            turn = await wire.speak("SQL GIF", volume=2, language="pt-BR", pronunciations={"GIF": "jif"})
    assert [(request.text, request.language) for request in server.model.requests] == [("sequel jif", "pt-BR")]
    assert [word["text"] for word in turn.words] == ["SQL", "GIF"]
    assert np.array_equal(turn.samples, np.full(RATE, round(2 * LEVEL * 32767)))


@pytest.mark.parametrize("voice", ["default", "slow"])
async def test_an_opening_description_designs_the_default_voice_and_styles_another(voice):
    with fake_server(info=LARGE) as server:
        async with connect(server) as wire:
            await wire.speak("(A young woman) Hi. It is late.", voice=voice)
    first, second = server.model.requests
    assert first.description == second.description == "A young woman"
    assert first.reference is None if voice == "default" else is_voice(first.reference, server.model.voices["slow"])
    assert second.reference is not None


@pytest.mark.parametrize("rest", ["$1,", "<a href"])
async def test_a_timeout_holds_back_what_may_go_on_and_a_second_one_speaks_it(capable, rest):
    async with connect(capable) as wire:
        turn = await wire.start(f"It is {rest}", end=False)
        for waited_s, spoken in [(0.9, []), (0.2, ["It is"]), (1.3, ["It is"]), (0.2, ["It is", rest])]:
            await wire.advance(waited_s)
            assert texts(capable) == spoken
    assert not turn.ending and not turn.of("flushed")


async def test_a_number_that_was_held_back_is_spoken_whole(capable):
    async with connect(capable) as wire:
        turn = await wire.start("Your total is $1,", end=False)
        await wire.advance(1.1)
        await wire.send("text", turn, text="299.99 today. ")
        await wire.advance()
    assert texts(capable) == ["Your total is", "$1,299.99 today."]


@pytest.mark.parametrize(("before", "after"), [(SENTENCE * 3, ["Pay $1,250."]), ("", ["Pay", "$1,", "250."])])
async def test_no_timeout_cuts_a_sentence_while_the_listener_has_audio_left(capable, before, after):
    async with connect(capable) as wire:
        turn = await wire.start(before + "Pay $1,", end=False)
        await wire.advance(5)
        await wire.send("text", turn, text="250.")
        await wire.send("end", turn)
        await wire.finish(turn)
    assert [text for text in texts(capable) if text != SENTENCE.strip()] == after


async def test_an_open_block_does_not_hold_up_a_flush(capable):
    async with connect(capable) as wire:
        turn = await wire.start("Hi <think>So. ", end=False)
        await wire.send("flush", turn)
        await wire.until("flushed", turn)
        await wire.send("text", turn, text="Well.</think>Bye. ")
        await wire.advance()
    assert texts(capable) == ["Hi", "Bye."]


@pytest.mark.parametrize(("first", "after"), [(SENTENCE, ["Sure! Yes."]), ("Hi. ", ["Sure!", "Yes."])])
async def test_a_short_sentence_waits_for_a_neighbour_only_while_the_listener_has_audio(first, after):
    with fake_server(info=LARGE) as server:
        async with connect(server) as wire:
            turn = await wire.start(first + "Sure! ", end=False)
            await wire.advance(0.1)
            await wire.send("text", turn, text="Yes.")
            await wire.send("end", turn)
            await wire.finish(turn)
    assert texts(server)[1:] == after


@pytest.fixture
def service():
    with local_parent(Config(), device := Device(FakeModel(), 4)) as parent:
        yield Service(Config(), local_link(parent, device))


async def test_turns_that_open_with_nothing_to_say_do_little_work_before_they_rest(service, monkeypatch):
    """A burst of them does this work in one go, while a bystander waits."""
    pop, pops = Script.pop, []
    monkeypatch.setattr(Script, "pop", lambda script: pops.append(script) or pop(script))
    with service.open(TurnOptions(), "test") as turn:
        turn.push(". " * 5000)
        while not pops:
            await asyncio.sleep(0)
        assert len(pops) == 2


@pytest.mark.parametrize("is_sent", [True, False])
async def test_a_drain_waits_for_a_whole_file_until_it_is_sent_or_the_server_stops(service, is_sent):
    (file := Holding(service.unsent)).resize(1)
    drain = asyncio.create_task(service.drain(600))
    await service.closing.wait()
    assert not drain.done()
    file.resize(0) if is_sent else service.stopping.set()
    await asyncio.wait_for(drain, 60)
