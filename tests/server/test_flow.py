"""Admission, pacing, back-pressure and timeouts. Time is only ever a lower bound here."""

import asyncio
import time

import pytest
import websockets

from streamtts.session.playout import Playout
from tests.server.wire import (
    FIRST_AUDIO_STEPS,
    LONG_TEXT,
    PATIENT,
    SENTENCE,
    Gate,
    connect,
    connect_deaf,
    record_requests,
)
from tests.serving import eventually, serving

HEAVY = {"sample_rate": 48000, "encoding": "pcm_f32le", "speed": 0.5}


async def test_four_times_capacity_is_refused_up_front_and_never_reaches_the_engine(monkeypatch):
    with serving(limits={"turns": 2, "queued_turns": 1}, timeouts=PATIENT) as server:
        requests = record_requests(server, monkeypatch)
        async with connect(server) as wire:
            with Gate(server, monkeypatch):
                turns = [await wire.start("Hello there.") for _ in range(8)]
                refused = [await wire.finish(turn) for turn in turns[3:]]
                await eventually(lambda: len(requests) >= 2)
                assert (len(requests), server.metric("turns_speaking"), server.metric("turns_queued")) == (2, 2, 1)
            assert [(await wire.finish(turn)).outcome for turn in turns[:3]] == ["stop"] * 3
    for turn in refused:
        assert (turn.outcome, turn.audio) == ("overloaded", b"")
        assert "limits.turns" in turn.ending["message"]


async def test_the_turn_limit_defaults_to_the_capacity_and_a_wait_in_the_queue_runs_out(monkeypatch):
    with serving(engine={"max_batch": 1}, timeouts=PATIENT | {"queue_s": 0.05}) as server:
        async with connect(server) as wire:
            assert wire.ready["limits"]["turns"] == server.pipeline.capacity == 1
            with Gate(server, monkeypatch):
                admitted = await wire.start("Hello.")
                assert (await wire.speak("Hello.")).outcome == "overloaded"
            assert (await wire.finish(admitted)).outcome == "stop"


async def test_turns_that_are_open_and_idle_do_not_starve_the_server():
    with serving(limits={"turns": 1, "queued_turns": 0}, timeouts=PATIENT) as server:
        async with connect(server) as wire:
            unused = [await wire.start() for _ in range(20)]
            paused = await wire.start("Hello.", end=False)
            await wire.send("flush", paused)
            await wire.until("flushed", paused)
            await eventually(lambda: server.seats.taken == 0)
            assert (await wire.speak("Hello.")).outcome == "stop"
            for turn in (paused, unused[0]):
                await wire.send("text", turn, text="Goodbye.")
                await wire.send("end", turn)
                assert (await wire.finish(turn)).outcome == "stop"


async def test_a_turn_that_resumes_on_a_full_server_goes_ahead_of_the_queue(monkeypatch):
    with serving(limits={"turns": 1, "queued_turns": 1}, timeouts=PATIENT) as server:
        seats, requests = server.seats, record_requests(server, monkeypatch)
        async with connect(server) as wire:
            paused = await wire.start("One.", end=False)
            await wire.send("flush", paused)
            await wire.until("flushed", paused)
            await eventually(lambda: seats.taken == 0)
            with Gate(server, monkeypatch):
                await wire.start("Two.")
                new = await wire.start("Four.")
                await eventually(lambda: seats.queued == 1)
                await wire.send("text", paused, text="Three.")
                await wire.send("end", paused)
                await eventually(lambda: seats.queued == 2)
            await wire.finish(new)
    assert [request.text.lower() for request in requests] == ["one.", "two.", "three.", "four."]


async def test_a_stream_that_has_run_dry_gets_each_frame_as_it_is_made_and_its_gaps_are_counted(nano, monkeypatch):
    underruns = nano.metric("underruns_total")
    async with connect(nano) as wire:
        with Gate(nano, monkeypatch) as gate:
            turn = await wire.start(SENTENCE)
            gate.allow(FIRST_AUDIO_STEPS)
            await wire.until("audio", turn)
            for _ in range(3):
                await eventually(lambda: gate.is_holding)
                await wire.sync()
                chunks = 0
                while chunks < len(turn.of("audio")):  # a chunk that comes late gives the stream a lead again
                    chunks = len(turn.of("audio"))
                    await asyncio.sleep(turn.seconds)
                    await wire.sync()
                gate.allow(1)
                while len(turn.of("audio")) == chunks:
                    await wire.receive()
        await wire.finish(turn)
    assert nano.metric("underruns_total") >= underruns + 1


async def test_the_engine_is_told_when_each_listener_will_run_dry(nano, monkeypatch):
    requests = record_requests(nano, monkeypatch)
    async with connect(nano) as wire:
        opening = await wire.speak(SENTENCE)
        before_s = time.monotonic()
        await wire.speak(SENTENCE + "Thanks.")
    _, first, second = requests
    assert first.dry_at_s is None
    assert before_s + opening.seconds <= second.dry_at_s <= time.monotonic() + opening.seconds


async def test_a_paced_turn_holds_its_next_segment_until_most_of_its_audio_has_played():
    with serving(limits={"paced_lead_s": 0.5}, timeouts=PATIENT) as server:
        async with connect(server) as wire:
            opening = await wire.speak(SENTENCE)
            before_s = time.monotonic()
            turn = await wire.speak(SENTENCE + "Thanks.", paced=True)
    assert turn.outcome == "stop"
    assert time.monotonic() - before_s > opening.seconds - 0.5


async def test_text_left_waiting_is_spoken_after_a_timeout_and_the_turn_stays_open():
    with serving(timeouts=PATIENT | {"text_wait_s": 0.05}) as server:
        async with connect(server) as wire:
            turn = await wire.start("Your gate is B twelve", end=False)
            while len(turn.words) < 5:
                await wire.receive()
            await wire.send("text", turn, text=" Hurry.")
            await wire.send("end", turn)
            await wire.finish(turn)
    assert " ".join(word["text"] for word in turn.words) == "Your gate is B twelve Hurry."
    assert not turn.of("flushed")


async def test_the_timeout_cuts_no_number_in_two_while_the_listener_has_audio_left(monkeypatch):
    monkeypatch.setattr(Playout, "lead_s", lambda playout, now_s: 600.0)
    with serving(fronts=0, timeouts=PATIENT | {"text_wait_s": 0.01}) as server:
        async with connect(server) as wire:
            turn = await wire.start("Pay $1,", end=False)
            await wire.until("started", turn)
            await asyncio.sleep(0.3)
            await wire.send("text", turn, text="250.")
            await wire.send("end", turn)
            await wire.finish(turn)
    assert [word["text"] for word in turn.words] == ["Pay", "$1,250."]


async def test_an_idle_turn_and_then_its_idle_socket_time_out():
    with serving(timeouts={"turn_idle_s": 3, "socket_idle_s": 2}) as server:
        async with connect(server) as wire:
            turn = await wire.finish(await wire.start())
            assert await wire.close_code() == 1000
    assert turn.outcome == "idle"
    assert "timeouts.turn_idle_s" in turn.ending["message"]
    assert "timeouts.socket_idle_s" in wire.websocket.close_reason


async def test_a_client_that_never_reads_harms_only_itself(monkeypatch):
    limits = {"turns": 1, "unsent_audio_s": 1}
    with serving(limits=limits, timeouts=PATIENT) as server:
        requests = record_requests(server, monkeypatch)
        async with connect_deaf(server) as deaf, connect(server) as wire:
            stuck = await deaf.start(LONG_TEXT, **HEAVY)
            await eventually(lambda: requests)
            assert (await wire.speak("Hello.")).outcome == "stop"
            assert len(requests) == 2

            await deaf.send("cancel", stuck)
            await eventually(server.is_idle)
            deaf.websocket.transport.resume_reading()
            assert (await deaf.finish(stuck)).outcome == "cancelled"
    # Of the five seconds made, only what the transport already held came after the cancel.
    assert len(stuck.audio) / 192000 == pytest.approx(stuck.ending["audio_seconds"])
    assert stuck.ending["audio_seconds"] < 3


@pytest.mark.parametrize("text", [LONG_TEXT, SENTENCE], ids=["midway", "finished"])
async def test_a_turn_that_is_not_read_ends_as_stalled(text):
    with serving(limits={"unsent_audio_s": 1}, timeouts=PATIENT | {"stall_s": 0.1}) as server:
        async with connect_deaf(server) as deaf:
            turn = await deaf.start(text, **HEAVY)
            await eventually(lambda: server.metric("turns_total", outcome="stalled") == 1 and server.is_idle())
            deaf.websocket.transport.resume_reading()
            assert (await deaf.finish(turn)).outcome == "stalled"


async def test_a_client_that_floods_and_never_reads_is_no_longer_read_and_is_dropped():
    with serving(timeouts={"socket_idle_s": 1}) as server:
        async with connect_deaf(server) as deaf:
            with pytest.raises(websockets.ConnectionClosed):
                while True:
                    await deaf.websocket.send("x" * 100)
        await eventually(lambda: server.metric("sockets") == 0)


@pytest.fixture(scope="module")
def small():
    limits = {"text_chars": 100, "turns_per_socket": 2, "open_turns": 3, "sockets": 2, "message_bytes": 1000}
    with serving(limits=limits, timeouts=PATIENT) as server:
        yield server


@pytest.fixture
async def tight(small):
    yield small
    await eventually(lambda: small.metric("sockets") == 0)


async def test_text_past_the_limit_ends_the_turn(tight):
    async with connect(tight) as wire:
        assert (await wire.speak("." * 100)).outcome == "stop"
        turn = await wire.start("." * 100, end=False)
        await wire.send("text", turn, text=".")
        assert (await wire.finish(turn)).outcome == "too_long"
    assert "limits.text_chars" in turn.ending["message"]


async def test_turns_past_the_limits_of_a_socket_or_the_server_are_refused(tight):
    async with connect(tight) as one, connect(tight) as two:
        kept, second, third = [await one.start() for _ in range(3)]
        await one.finish(third)
        await one.until("started", second)  # the other socket may be on another front, and overtake this one
        _, fourth = [await two.start() for _ in range(2)]
        await two.finish(fourth)
        await one.send("end", kept)
        await one.finish(kept)
        await eventually(lambda: tight.device.admission.turns.taken == 2)
        assert (await two.speak("")).outcome == "stop"
    assert third.outcome == "too_many_turns" and "limits.turns_per_socket" in third.ending["message"]
    assert fourth.outcome == "overloaded" and "limits.open_turns" in fourth.ending["message"]


async def test_a_socket_past_the_limit_gets_503(tight):
    async with connect(tight), connect(tight):
        with pytest.raises(websockets.InvalidStatus) as refusal:
            async with connect(tight):
                pass
    response = refusal.value.response
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    assert b"limits.sockets" in response.body


@pytest.mark.parametrize(("frame", "named"), [("é" * 501, "limits.message_bytes"), ("x" * 5000, "limit")])
async def test_a_message_past_the_limit_closes_its_socket(tight, frame, named):
    async with connect(tight) as wire:
        await wire.start()
        await wire.websocket.send(frame)
        assert await wire.close_code() == 1009
    assert named in wire.websocket.close_reason
    await eventually(tight.is_idle)
