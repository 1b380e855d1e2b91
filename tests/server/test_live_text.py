"""Speech that starts on an LLM's first words."""

import random

import numpy as np
import pytest

from streamtts.link.errors import SpeechError
from streamtts.link.speech import VoicePrompt
from tests.fake import LEVEL, RATE, SECONDS_PER_CHAR, fake_server
from tests.server.test_turns import assert_no_word_is_late
from tests.server.vendors import cartesia_socket, elevenlabs_socket
from tests.server.wire import connect

FIRST = "Your order will arrive before noon, and we can change your booking if that is easier."
SECOND = "Is there anything else that I can do for you today?"
WORD_S = 0.02


@pytest.fixture(autouse=True)
def qwens_frame_rate(monkeypatch):
    monkeypatch.setattr("tests.fake.FakeModel.frames_per_second", 12.5)


def live_server(word_times="attention", **keys):
    preset = VoicePrompt("", np.zeros((0, 1), np.int64), preset="default")
    return fake_server(info={"live_text": word_times}, voices={"default": preset}, **keys)


@pytest.fixture
def live():
    with live_server() as server:
        yield server


async def type_in(wire, turn, text, word_s=WORD_S):
    for word in text.split():
        await wire.send("text", turn, text=f" {word}")
        await wire.advance(word_s)


async def reply(wire, text, word_s=WORD_S, **options):
    await type_in(wire, turn := await wire.start(**options), text, word_s)
    await wire.send("end", turn)
    return await wire.finish(turn)


def layouts(server):
    return [request.layout for request in server.model.requests]


@pytest.mark.parametrize("word_times", ["attention", "estimated"])
async def test_speech_starts_on_the_third_word_and_later_sentences_are_sent_whole(word_times):
    with live_server(word_times) as server:
        async with connect(server) as wire:
            words, turn = f"{FIRST} {SECOND}".split(), await wire.start()
            await type_in(wire, turn, " ".join(words[:3]))
            assert turn.audio and server.model.requests[0].text == "Your order "
            await type_in(wire, turn, " ".join(words[3:]))
            await wire.send("end", turn)
            await wire.finish(turn)
    assert [(request.text, request.layout) for request in server.model.requests] == [
        (FIRST, "growing"),
        (SECOND, "whole"),
    ]
    assert [feed.is_last for feed in server.model.feeds].index(True) == len(server.model.feeds) - 1
    assert [word["text"] for word in turn.words] == words
    assert turn.seconds == pytest.approx(len(FIRST + SECOND) * SECONDS_PER_CHAR + 0.2, abs=0.01)
    assert_no_word_is_late(turn)


@pytest.mark.parametrize("vendor", ["cartesia", "elevenlabs"])
async def test_the_vendors_sockets_start_early_too(live, vendor):
    async with (cartesia_socket if vendor == "cartesia" else elevenlabs_socket)(live) as socket:
        for word in FIRST.split()[:4]:
            await (
                socket.send("a", f" {word}", more=True)
                if vendor == "cartesia"
                else socket.send(context_id="a", text=f"{word} ")
            )
            await (await socket.websocket.ping())
            await live.advance(WORD_S)
        await socket.until("a", "chunk" if vendor == "cartesia" else "audio")
    assert layouts(live) == ["growing"]


@pytest.mark.parametrize(
    ("keys", "options", "word_s"),
    [
        ({}, {}, 0),
        ({}, {}, 0.06),
        ({}, {"speed": 4}, WORD_S),
        ({}, {"voice": "slow"}, WORD_S),
        ({}, {"spell_out": True}, WORD_S),
        ({"live_text": "never"}, {}, WORD_S),
    ],
    ids=["all at once", "a slow LLM", "a fast listener", "a transcript", "spelled out", "never"],
)
async def test_otherwise_a_turn_waits_for_its_sentence(keys, options, word_s):
    with live_server(**keys) as server:
        async with connect(server) as wire:
            await reply(wire, SECOND, word_s, **options)
    assert layouts(server) == ["whole"]


@pytest.mark.parametrize("seed", range(6))
async def test_with_always_a_turns_audio_does_not_depend_on_how_its_text_was_split_or_delayed(seed):
    rng, text = random.Random(seed), f"**Well**, {FIRST}\nSee [the SQL docs](https://example.com). 你好，世界。{SECOND}"
    options = {"pronunciations": {"SQL": "sequel"}, "encoding": rng.choice(["pcm_s16le", "pcm_f32le", "mulaw"])}
    with live_server(live_text="always") as server:
        async with connect(server) as wire:
            whole, at = await wire.speak(text, **options), 0
            count, turn = len(server.model.requests), await wire.start(**options)
            while at < len(text):
                await wire.send("text", turn, text=text[at : (at := at + rng.randint(1, 9))])
                await wire.advance(0.01 if at < 40 else rng.choice([0.01, 0.01, 0.02, 0.2]))
            await wire.send("end", turn)
            await wire.finish(turn)
    texts = [request.text for request in server.model.requests]
    assert set(layouts(server)[:count]) == {"live"} and layouts(server)[count] == "growing"
    assert texts[:count] == texts[count:]
    assert turn.audio == whole.audio
    assert [word["text"] for word in turn.words] == [word["text"] for word in whole.words]


@pytest.mark.parametrize(
    "options", [{}, {"sample_rate": 8000, "encoding": "mulaw"}, {"sample_rate": 8000, "encoding": "alaw"}]
)
async def test_a_stall_is_one_pause_that_starts_and_ends_near_zero(live, options):
    words = FIRST.split()
    async with connect(live) as wire:
        await type_in(wire, turn := await wire.start(**options), " ".join(words[:5]))
        await wire.advance(0.6)
        before = turn.audio
        await type_in(wire, turn, " ".join(words[5:-1]), 0.03)
        assert turn.audio == before
        await type_in(wire, turn, words[-1])
        await wire.send("end", turn)
        await wire.finish(turn)
    assert [request.text for request in live.model.requests] == [FIRST]
    assert live.metric("underruns_total") == 1
    if options:
        assert (before[-1] ^ (0xFF if options["encoding"] == "mulaw" else 0x55)) & 0x7F < 0x30  # 6% of the tone's peak
    else:
        assert np.abs(turn.samples[len(before) // 2 - 1]) < 0.05 * LEVEL * 32768


@pytest.mark.parametrize("word_s", [None, 0.6], ids=["stopped", "a trickle"])
async def test_text_that_stops_or_trickles_soon_gives_up_its_slot_and_loses_no_word(live, word_s):
    words = FIRST.split()
    async with connect(live) as wire:
        await type_in(wire, turn := await wire.start(), " ".join(words[:5]))
        assert live.model.stats().running == 1
        await (type_in(wire, turn, " ".join(words[5:8]), word_s) if word_s else wire.advance(1.1))
        assert live.model.stats().running == 0
        await type_in(wire, turn, " ".join(words[8 if word_s else 5 :]))
        await wire.send("end", turn)
        await wire.finish(turn)
    assert " ".join(request.text for request in live.model.requests) == FIRST


async def test_a_flush_ends_the_segment_and_is_answered_after_its_audio(live):
    async with connect(live) as wire:
        await type_in(wire, turn := await wire.start(), "Your order will arrive bef")
        await wire.send("flush", turn)
        await wire.until("flushed", turn)
    assert live.model.requests[0].text == "Your order will arrive bef"
    assert turn.seconds == pytest.approx(26 * SECONDS_PER_CHAR, abs=0.001)


async def test_a_cancel_frees_everything_at_once(live):
    async with connect(live) as wire:
        await type_in(wire, turn := await wire.start(), "Your order will arrive before")
        await wire.send("text", turn, text=" noon. ")
        await wire.send("cancel", turn)
        await wire.advance()
        assert turn.ending and live.is_idle()


async def test_codes_wait_for_the_segments_whole_text_and_name_its_layout(live):
    async with connect(live) as wire:
        turn = await reply(wire, f"{FIRST} {SECOND}", logprobs=True)
    labels = {(codes["segment"], codes["text"], codes["live_text"]) for codes in turn.of("codes")}
    assert labels == {(0, FIRST, True), (1, SECOND, False)}
    assert sum(len(codes["codes"]) for codes in turn.of("codes")) >= len(FIRST + SECOND) * SECONDS_PER_CHAR * 50


async def test_a_model_that_falls_silent_is_cut_off_and_the_turn_goes_on():
    with live_server(render=lambda request: np.zeros(10 * RATE, "f"), limits={"silence_s": 0.3}) as server:
        async with connect(server) as wire:
            turn = await reply(wire, FIRST)
    assert (turn.outcome, [word["text"] for word in turn.words]) == ("length", FIRST.split())
    assert turn.seconds < 1


async def test_a_failure_of_the_device_ends_the_turn_though_its_text_is_still_coming(live):
    def fail(request):
        raise SpeechError("internal", "the engine failed")

    async with connect(live) as wire:
        await type_in(wire, turn := await wire.start(), "Your order will arrive")
        live.model.render = fail
        await type_in(wire, turn, "before")
    assert turn.outcome == "internal"
