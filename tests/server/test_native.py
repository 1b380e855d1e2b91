"""The messages of `/v1/tts`."""

import json
import math
import random

import httpx
import numpy as np
import pytest

from tests.server.wire import LONG_TEXT, Heard, connect, is_voice
from tests.serving import eventually


async def test_a_turn_is_started_then_audio_then_done_and_its_id_is_then_free(fake):
    async with connect(fake) as wire:
        first = await wire.speak("Good morning.", id=2**32 - 1, seed=None)
        started = first.events[0]
        again = await wire.speak("Good morning.", id=2**32 - 1, seed=started["seed"])
    assert (started["sample_rate"], started["encoding"]) == (24000, "pcm_s16le")
    assert first.outcome == "stop"
    assert first.ending["audio_seconds"] == pytest.approx(first.seconds)
    assert first.ending["engine_seconds"] > 0
    assert np.abs(again.samples.astype(int) - first.samples).max() < 100


@pytest.mark.parametrize(
    ("options", "bytes_per_s"),
    [
        ({"sample_rate": 8000, "encoding": "mulaw"}, 8000),
        ({"sample_rate": 48000, "encoding": "pcm_f32le"}, 192000),
        ({"sample_rate": 16000, "speed": 2}, 16000),
    ],
)
async def test_rate_encoding_and_speed_shape_the_same_speech(fake, options, bytes_per_s):
    async with connect(fake) as wire:
        plain, shaped = await wire.speak("Good morning."), await wire.speak("Good morning.", **options)
    assert len(shaped.audio) == pytest.approx(plain.seconds * bytes_per_s, rel=0.03)


async def test_each_flush_is_answered_after_its_own_audio_and_before_the_next(fake):
    async with connect(fake) as wire:
        turn = await wire.start()
        for text in ("good morning", "", "thank you"):
            await wire.send("text", turn, text=text)
            await wire.send("flush", turn)
        while len(turn.of("flushed")) < 3:
            await wire.receive()
        await wire.send("end", turn)
        await wire.finish(turn)
    parts = [Heard(0)]
    for event in turn.events:
        parts += [Heard(0)] if event["type"] == "flushed" else []
        parts[-1].events.append(event)
    assert [[word["text"] for word in part.words] for part in parts] == [["good", "morning"], [], ["thank", "you"], []]
    assert [bool(part.audio) for part in parts] == [True, False, True, False]


async def test_text_after_the_end_and_messages_for_no_turn_are_ignored(fake):
    requests = fake.model.requests
    async with connect(fake) as wire:
        for kind in ("flush", "end", "cancel"):
            await wire.send(kind, Heard(77))
        turn = await wire.start("Hello.")
        await wire.send("text", turn, text="Too late.")
        await wire.send("flush", turn)
        await wire.finish(turn)
    assert len(requests) == 1
    assert not turn.of("flushed") and not wire.rejections


@pytest.mark.parametrize("text", ["", " \n\t", "...", "👍", "**", "- \n- \n", "?! — 🎉🎉"])
async def test_a_turn_with_nothing_to_say_ends_normally_without_the_model(fake, text):
    requests = fake.model.requests
    async with connect(fake) as wire:
        turn = await wire.speak(text)
    assert (turn.outcome, turn.audio, requests) == ("stop", b"", [])


@pytest.mark.parametrize(
    ("options", "code", "named"),
    [
        ({"voice": "nobody"}, "unknown_voice", "voice"),
        ({"voice": "../../voices"}, "unknown_voice", "voice"),
        ({"reference": {"audio": "AAAA"}}, "unsupported", "reference"),
        ({"description": "a deep voice"}, "unsupported", "description"),
        ({"sample_rate": 7999}, "invalid_request", "sample_rate"),
        ({"sample_rate": 16000.5}, "invalid_request", "sample_rate"),
        ({"encoding": "mp3"}, "invalid_request", "`encoding` must be one of pcm_s16le"),
        ({"voice": "slow", "reference": {"audio": "AAAA"}}, "invalid_request", "not both"),
        ({"speed": 0}, "invalid_request", "speed"),
        ({"seed": 2**64}, "invalid_request", "seed"),
        ({"temperature": -1}, "invalid_request", "temperature"),
        ({"temperature": "NaN"}, "invalid_request", "temperature"),
        ({"top_k": True}, "invalid_request", "top_k"),
        ({"top_p": 0}, "invalid_request", "top_p"),
        ({"volume": 4.5}, "invalid_request", "volume"),
        ({"language": "en\n"}, "invalid_request", "language"),
        ({"pronunciations": {" ": "space"}}, "invalid_request", "pronunciations"),
        ({"pronunciations": {"a": "a" * 201}}, "invalid_request", "pronunciations"),
        ({"pronunciations": dict.fromkeys(range(1001), "")}, "invalid_request", "pronunciations"),
        ({"paced": 1}, "invalid_request", "paced"),
        ({"sped": 1}, "invalid_request", "sped"),
    ],
)
async def test_a_bad_option_ends_its_turn_by_name_and_never_reaches_the_model(fake, options, code, named):
    requests = fake.model.requests
    async with connect(fake) as wire:
        turn = await wire.speak("Hello.", **options)
        await wire.sync()
    assert [event["type"] for event in turn.events] == ["error"]
    assert turn.outcome == code
    assert named in turn.ending["message"]
    assert not requests


async def test_a_built_in_voice_may_be_named_with_capitals(fake):
    async with connect(fake) as wire:
        await wire.speak("Hi.", voice="Slow")
    assert is_voice(fake.model.requests[0].reference, fake.model.voices["slow"])


async def test_a_description_designs_the_default_voice_styles_another_and_has_a_limit(capable):
    requests = capable.model.requests
    async with connect(capable) as wire:
        await wire.speak("Hi.", description="warm")
        await wire.speak("Hi.", description="warm", voice="slow")
        too_long = await wire.speak("Hi.", description="x" * 2001)
    designed, styled = requests
    assert designed.description == styled.description == "warm"
    assert designed.reference is None and is_voice(styled.reference, capable.model.voices["slow"])
    assert too_long.outcome == "too_long" and "limits.description_chars" in too_long.ending["message"]


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity", "1e999"])
async def test_a_number_that_is_not_finite_ends_its_turn_by_name(fake, number):
    async with connect(fake) as wire:
        turn = wire.turns[3] = Heard(3)
        await wire.websocket.send(f'{{"type": "start", "id": 3, "temperature": {number}}}')
        await wire.finish(turn)
    assert turn.outcome == "invalid_request"
    assert "temperature" in turn.ending["message"]


async def test_a_malformed_message_is_rejected_and_ends_nothing(fake):
    refusals = [
        ("{", "invalid_request", None),
        ("[" * 100_000, "invalid_request", None),
        (b'{"type": "end", "id": 0}', "invalid_request", None),
        ('{"type": "start", "id": -1}', "invalid_request", None),
        ('{"type": "start", "id": true}', "invalid_request", None),
        ('{"type": "shout", "id": 0}', "invalid_request", 0),
        ('{"type": "text", "id": 0, "text": 5}', "invalid_request", 0),
        ('{"type": "start", "id": 0, "speed": 9}', "invalid_request", 0),
        ('{"type": "start", "id": 0}', "duplicate_id", 0),
    ]
    async with connect(fake) as wire:
        turn = await wire.start("Hello.", end=False)
        for frame, code, turn_id in refusals:
            await wire.websocket.send(frame)
            rejection = await wire.rejection()
            assert (rejection["code"], rejection.get("id")) == (code, turn_id)
        await wire.send("end", turn)
        assert (await wire.finish(turn)).outcome == "stop"


async def test_an_emoji_cut_in_half_between_two_tokens_loses_no_word(fake):
    """JavaScript and Java strings split there, and their JSON then holds half a surrogate pair."""
    async with connect(fake) as wire:
        turn = await wire.start(" " * 100_000 + "Well \U0001f389 \\ud83c done \ud83c", end=False)
        await wire.send("text", turn, text="\udf89 my friend.")
        await wire.send("end", turn)
        await wire.finish(turn)
    assert not wire.rejections
    assert [word["text"] for word in turn.words if word["text"].isascii()] == [
        "Well",
        "\\ud83c",
        "done",
        "my",
        "friend.",
    ]
    assert turn.words[1]["text"] == "🎉"


async def test_a_burst_of_tokens_is_accepted_whole(fake):
    text = "Yes. " + " " * 3000 + "Good morning to you."
    async with connect(fake) as wire:
        turn = await wire.start()
        for character in text:
            await wire.send("text", turn, text=character)
        await wire.send("end", turn)
        await wire.finish(turn)
    assert [word["text"] for word in turn.words] == text.split()


async def test_words_come_ahead_of_their_audio_so_that_a_barge_in_keeps_what_was_heard(fake):
    text = "Your balance is $42 and the next payment is due on Friday morning."
    async with connect(fake) as wire:
        whole = await wire.speak(text)
        with fake.model.gate() as gate:
            cut = await wire.start(text)
            gate.allow(6)
            await wire.until("audio", cut)
            while cut.seconds < 1:
                await wire.receive()
            await wire.send("cancel", cut)
            await wire.finish(cut)
    assert [word["text"] for word in whole.words] == text.split()
    heard = [word["text"] for word in cut.words]
    assert 2 <= len(heard) < 10
    assert heard == text.split()[: len(heard)]
    sent_s = 0
    for event in cut.events:
        sent_s += len(event.get("data", b"")) / 2 / 24000
        assert all(word["start"] >= sent_s - 0.001 for word in event.get("words", []))


async def test_a_hundred_streams_cancelled_or_dropped_midway_leave_nothing_active(fake):
    requests = fake.model.requests
    gone = {outcome: fake.metric("turns_total", outcome=outcome) for outcome in ("cancelled", "disconnected")}
    for round_index in range(10):
        async with connect(fake) as wire:
            fake.model.allow(0)
            turns = [await wire.start(LONG_TEXT) for _ in range(10)]
            await eventually(lambda: fake.model.stats().running == 10)
            fake.model.allow(2)
            for turn in turns:
                await wire.until("audio", turn)
            if round_index % 3 == 0:
                for turn in turns:
                    await wire.send("cancel", turn)
                await eventually(fake.is_idle)
            elif round_index % 3 == 1:
                wire.websocket.transport.abort()
        await eventually(fake.is_idle)
    fake.model.allow(math.inf)
    assert len(requests) == 100  # of the 20,000 sentences sent
    assert fake.metric("turns_total", outcome="cancelled") == gone["cancelled"] + 40
    assert fake.metric("turns_total", outcome="disconnected") == gone["disconnected"] + 60
    await eventually(lambda: fake.metric("sockets") == 0)


JUNK = [None, True, -1, 0, 1, 2**31, 2**70, 0.5, 1e-320, 1e308, float("nan"), "", "slow", "\0", "\ud800", [], {"a": []}]
OPTIONS = {
    "voice": ["fast", "alloy", "x" * 5000],
    "sample_rate": [8000, 44101],
    "encoding": ["alaw", "pcm_f32le"],
    "speed": [0.5, 2],
    "seed": [2**63 - 1],
    "temperature": [0, 1e-30, 2],
    "top_k": [0, 1, 2**31 - 1],
    "top_p": [1e-30, 1],
    "paced": [True],
    "logprobs": [True],
    "reference": [{"audio": "!"}],
}
TEXTS = [
    "Hi. ",
    "no",
    " ",
    "\n\n",
    "**",
    "1e9",
    "<|audio|>",
    "好的。",
    "\u202e\0",
    "[a](",
    "$",
    "👍",
    "\udc00",
    "a" * 30,
]


@pytest.mark.parametrize("seed", range(4))
async def test_random_messages_give_every_turn_one_ending_and_no_internal_error(fake, caplog, seed):
    rng = random.Random(seed)
    async with connect(fake) as wire:
        turn = await wire.start()
        for _ in range(400):
            if rng.random() < 0.3:
                turn = rng.choice(list(wire.turns.values())[-6:])
            match rng.choice(["start", "text", "text", "text", "flush", "end", "cancel", "junk", "mangled", "sync"]):
                case "start":
                    names = rng.sample(sorted(OPTIONS), rng.randrange(4))
                    values = [rng.choice(JUNK if rng.random() < 0.15 else OPTIONS[name]) for name in names]
                    turn = await wire.start(**dict(zip(names, values)))
                case "text":
                    await wire.send("text", turn, text=rng.choice(TEXTS))
                case "junk":
                    await wire.websocket.send(json.dumps({key: rng.choice(JUNK) for key in ("type", "id", "text")}))
                case "mangled":
                    frame = json.dumps({"type": "text", "id": turn.id, "text": "Hello."})[: rng.randrange(35)]
                    await wire.websocket.send(rng.choice([frame, frame.encode()]))
                case "sync":
                    await wire.finish(await wire.start(""))
                case kind:
                    await wire.send(kind, turn)
        for turn in wire.turns.values():
            await wire.send("end" if rng.random() < 0.2 else "cancel", turn)
        outcomes = {(await wire.finish(turn)).outcome for turn in wire.turns.values()}
    assert outcomes >= {"stop", "cancelled", "invalid_request"}
    assert "internal" not in outcomes
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
    assert httpx.get(f"{fake.url}/ready").status_code == 200
