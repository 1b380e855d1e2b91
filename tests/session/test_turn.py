"""Turns against a scripted device, which answers each segment with a second of steady sound."""

import asyncio

import numpy as np
import pytest
from msgspec.structs import replace

from streamtts.config import load_config
from streamtts.link import messages
from streamtts.link.client import Link
from streamtts.link.speech import Audio, Ending, VoicePrompt
from streamtts.session.budget import Holding
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Playout
from streamtts.session.service import Service
from streamtts.session.text.script import Script
from streamtts_client.messages import Done, Flushed, Words
from tests.session.text.reading import LARGE, PLAIN

VOICE = VoicePrompt("Hello.", np.zeros((500, 1)))
LEVEL = 0.25
NEVER_S = 600


class Rig:
    def __init__(self, info=PLAIN, **keys):
        self.requests, self.reports = [], []
        self.link = Link(messages.Description(info, 50, {"default": VOICE, "other": VOICE}, 1, 1), self._answer)
        self.service = Service(load_config(None, keys), self.link)

    def _answer(self, message):
        if isinstance(message, messages.Report):
            self.reports.append(message)
        elif isinstance(message, messages.Call):
            events = [messages.Granted()]
            if isinstance(message.body, messages.Speak):
                self.requests.append(message.body.request)
                attended = [1 + step * len(self.texts[-1]) // 50 for step in range(50)]
                events = [
                    Audio(np.full(PLAIN.sample_rate, LEVEL, np.float32), attended),
                    Ending("stop", 0.0, VOICE.frames),
                ]
            for event in events:
                asyncio.get_running_loop().call_soon(self.link.receive, messages.Reply(message.id, event))

    @property
    def texts(self):
        return [request.text for request in self.requests]

    def open(self, text, **options):
        turn = self.service.open(TurnOptions(encoding="pcm_f32le", **options), "test")
        turn.push(text)
        return turn

    async def until_segments(self, count):
        while len(self.requests) < count:
            await asyncio.sleep(0.005)


async def finish(turn, text=""):
    """The turn's samples, its words and its ending. Checks that no word comes later than its audio."""
    turn.push(text)
    turn.end()
    audio, words = b"", []
    async for event in turn:
        if isinstance(event, bytes):
            audio += event
        elif isinstance(event, Words):
            assert all(word.start >= len(audio) / 4 / turn.started.sample_rate - 0.001 for word in event.words)
            words += event.words
    assert isinstance(event, Done)
    return np.frombuffer(audio, "<f4"), words, event


@pytest.mark.parametrize(("speed", "rate"), [(1, 24000), (0.5, 8000), (2, 44100)])
async def test_a_pause_is_exact_at_any_speed_counts_in_word_times_and_is_no_runaway(speed, rate):
    rig, text = Rig(limits={"silence_s": 1}), "Hold. [pause:2.35s] Go."
    samples, words, done = await finish(rig.open(text, speed=speed, sample_rate=rate))
    assert np.sum(np.abs(samples) < LEVEL / 2) / rate == pytest.approx(2.35, abs=0.02)
    assert len(samples) / rate == pytest.approx(2 / speed + 2.35, abs=0.02)
    assert [word.text for word in words] == text.split()
    assert 0 <= words[-1].start - (1 / speed + 2.35) < 0.1
    assert done.reason == "stop" and rig.texts == ["Hold.", "Go."]


@pytest.mark.parametrize("word_times", ["attention", "estimated"])
async def test_words_with_no_sound_come_no_later_than_the_pause_before_them(word_times):
    text = "One.\n\n## Two\n\n* * *\n\n<think>Hm.</think> - Three."
    _, words, _ = await finish(Rig(replace(PLAIN, word_times=word_times)).open(text))
    assert "".join(word.text for word in words).replace(" ", "") == "".join(text.split())
    assert words[-2].start == pytest.approx(1 + 0.6 + 1 + 1, abs=0.05)


async def test_volume_language_and_pronunciations_take_effect():
    rig = Rig(pronunciations={"SQL": "sequel", "GIF": "ghif"})
    samples, words, _ = await finish(rig.open("SQL GIF", volume=2, language="pt-BR", pronunciations={"GIF": "jif"}))
    assert [(request.text, request.language) for request in rig.requests] == [("sequel jif", "pt-BR")]
    assert [word.text for word in words] == ["SQL", "GIF"]
    assert np.array_equal(samples, np.full(PLAIN.sample_rate, 2 * LEVEL))


@pytest.mark.parametrize(("voice", "first_reference"), [("default", None), ("other", VOICE)])
async def test_an_opening_description_designs_the_default_voice_and_styles_another(voice, first_reference):
    rig = Rig(LARGE)
    await finish(rig.open("(A young woman) Hi. It is late.", voice=voice))
    assert [request.description for request in rig.requests] == ["A young woman"] * 2
    assert rig.requests[0].reference is first_reference and rig.requests[1].reference is not None


async def test_the_timeout_holds_back_a_number_that_may_go_on(monkeypatch):
    monkeypatch.setattr("streamtts.session.turn.UNFINISHED_WAIT_S", NEVER_S)
    rig = Rig(timeouts={"text_wait_s": 0.01})
    turn = rig.open("Your total is $1,")
    await rig.until_segments(1)
    await finish(turn, "299.99 today.")
    assert rig.texts == ["Your total is", "$1,299.99 today."]


@pytest.mark.parametrize("rest", ["$1,", "<a href"])
async def test_what_the_timeout_held_back_is_spoken_in_the_end(rest, monkeypatch):
    monkeypatch.setattr("streamtts.session.turn.UNFINISHED_WAIT_S", 0.01)
    rig = Rig(timeouts={"text_wait_s": 0.01})
    with rig.open(f"It is {rest}"):
        await rig.until_segments(2)
    assert rig.texts == ["It is", rest]


async def test_an_open_block_does_not_hold_up_a_flush():
    rig = Rig()
    turn = rig.open("Hi <think>So. ")
    turn.flush()
    async for event in turn:
        if isinstance(event, Flushed):
            break
    await finish(turn, "Well.</think>Bye.")
    assert rig.texts == ["Hi", "Bye."]


@pytest.mark.parametrize(("lead_s", "texts"), [(NEVER_S, ["Hi.", "Sure! Yes."]), (0.5, ["Hi.", "Sure!", "Yes."])])
async def test_a_short_sentence_waits_for_a_neighbour_only_while_the_listener_has_audio(lead_s, texts, monkeypatch):
    monkeypatch.setattr(Playout, "lead_s", lambda playout, now_s: lead_s)
    rig = Rig(LARGE, timeouts={"text_wait_s": NEVER_S})
    turn = rig.open("Hi. Sure! ")
    await rig.until_segments(len(texts) - 1)
    await asyncio.sleep(0.05)
    await finish(turn, "Yes.")
    assert rig.texts == texts


async def test_turns_that_open_with_nothing_to_say_do_little_work_before_they_rest(monkeypatch):
    """A burst of them does this work in one go, while a bystander waits."""
    monkeypatch.setattr("streamtts.session.service.REST_S", NEVER_S)
    pop, pops = Script.pop, []
    monkeypatch.setattr(Script, "pop", lambda script: pops.append(script) or pop(script))
    rig = Rig()
    with rig.open(". " * 5000):
        while not pops:
            await asyncio.sleep(0)
        assert len(pops) == 2


@pytest.mark.parametrize("is_sent", [True, False])
async def test_a_drain_waits_for_a_whole_file_until_it_is_sent_or_the_server_stops(is_sent):
    service = Rig().service
    (file := Holding(service.unsent)).resize(1)
    drain = asyncio.create_task(service.drain(NEVER_S))
    await service.closing.wait()
    assert not drain.done()
    if is_sent:
        file.resize(0)
    else:
        service.link.receive(messages.Closing(drain=False))
    await asyncio.wait_for(drain, NEVER_S / 10)
