"""Admission, pacing, back-pressure and timeouts. The clock moves only when a test moves it."""

import pytest
import websockets

from tests.fake import SECONDS_PER_CHAR, fake_server
from tests.server.wire import (
    LONG_TEXT,
    SENTENCE,
    connect,
    connect_deaf,
)
from tests.serving import eventually

HEAVY = {"sample_rate": 48000, "encoding": "pcm_f32le", "speed": 0.5}


async def test_four_times_capacity_is_refused_up_front_and_never_reaches_the_engine():
    with fake_server(limits={"turns": 2, "queued_turns": 1}) as server:
        requests = server.model.requests
        async with connect(server) as wire:
            with server.model.gate():
                turns = [await wire.start("Hello there.") for _ in range(8)]
                refused = [await wire.finish(turn) for turn in turns[3:]]
                await eventually(lambda: len(requests) >= 2)
                assert (len(requests), server.metric("turns_speaking"), server.metric("turns_queued")) == (2, 2, 1)
            assert [(await wire.finish(turn)).outcome for turn in turns[:3]] == ["stop"] * 3
    for turn in refused:
        assert (turn.outcome, turn.audio) == ("overloaded", b"")
        assert "limits.turns" in turn.ending["message"]


async def test_the_turn_limit_defaults_to_the_capacity_and_a_wait_in_the_queue_runs_out():
    with fake_server() as server:
        async with connect(server) as wire:
            assert wire.ready["limits"]["turns"] == server.model.capacity
            with server.model.gate():
                *admitted, queued = [await wire.start("Hello.") for _ in range(server.model.capacity + 1)]
                await wire.advance(0.9)
                assert not queued.ending
                await wire.advance(0.2)
                assert queued.outcome == "overloaded"
            assert {(await wire.finish(turn)).outcome for turn in admitted} == {"stop"}


async def test_past_capacity_turns_are_refused_at_once_and_the_queue_opens_again_when_it_is_calm():
    with fake_server(limits={"turns": 1, "queued_turns": 8}) as server:
        async with connect(server) as wire:
            with server.model.gate():
                _, late = await wire.start("One."), await wire.start("Two.")
                await wire.advance(1.1)
                assert late.outcome == "overloaded"
                for _ in range(3):  # each refusal keeps it closed
                    assert "arriving faster" in (await wire.speak("Three.")).ending["message"]
                    await wire.advance(0.6)
                await wire.advance(0.6)
                queued = await wire.start("Four.")
                await eventually(lambda: server.seats.queued == 1)
            assert (await wire.finish(queued)).outcome == "stop"


async def test_turns_that_are_open_and_idle_do_not_starve_the_server():
    with fake_server(limits={"turns": 1, "queued_turns": 0}) as server:
        async with connect(server) as wire:
            unused = [await wire.start() for _ in range(20)]
            paused = await wire.start("Hello.", end=False)
            await wire.send("flush", paused)
            await wire.until("flushed", paused)
            assert server.seats.taken == 1
            await wire.advance(paused.seconds + 0.01)
            assert server.seats.taken == 0
            assert (await wire.speak("Hello.")).outcome == "stop"
            for turn in (paused, unused[0]):
                await wire.send("text", turn, text="Goodbye.")
                await wire.send("end", turn)
                assert (await wire.finish(turn)).outcome == "stop"


async def test_a_turn_that_resumes_on_a_full_server_goes_ahead_of_the_queue():
    with fake_server(limits={"turns": 1, "queued_turns": 1}) as server:
        seats, requests = server.seats, server.model.requests
        async with connect(server) as wire:
            paused = await wire.start("One.", end=False)
            await wire.send("flush", paused)
            await wire.until("flushed", paused)
            await wire.advance(paused.seconds + 0.01)
            with server.model.gate():
                await wire.start("Two.")
                new = await wire.start("Four.")
                await eventually(lambda: seats.queued == 1)
                await wire.send("text", paused, text="Three.")
                await wire.send("end", paused)
                await eventually(lambda: seats.queued == 2)
            await wire.finish(new)
    assert [request.text.lower() for request in requests] == ["one.", "two.", "three.", "four."]


async def test_a_client_that_never_reads_harms_only_itself():
    limits = {"turns": 1, "unsent_audio_s": 1}
    with fake_server(limits=limits) as server:
        requests = server.model.requests
        async with connect_deaf(server) as deaf, connect(server) as wire:
            stuck = await deaf.start(LONG_TEXT, **HEAVY)
            await eventually(lambda: requests)
            await server.advance(5)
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
    with fake_server(limits={"unsent_audio_s": 1}) as server:
        async with connect_deaf(server) as deaf:
            turn = await deaf.start(text, **HEAVY)
            await eventually(lambda: server.model.requests and not server.model.stats().running)
            await server.advance(25)
            assert not server.is_idle()
            await server.advance(10)
            assert server.metric("turns_total", outcome="stalled") == 1 and server.is_idle()
            deaf.websocket.transport.resume_reading()
            assert (await deaf.finish(turn)).outcome == "stalled"


async def test_a_client_that_floods_and_never_reads_is_no_longer_read_and_is_dropped():
    with fake_server(timeouts={"socket_idle_s": 0.3}) as server:
        server.release_clock()
        async with connect_deaf(server) as deaf:
            with pytest.raises(websockets.ConnectionClosed):
                while True:
                    await deaf.websocket.send("x" * 100)
        await eventually(lambda: server.metric("sockets") == 0)


async def test_a_chunk_that_comes_after_the_audio_ran_out_is_an_underrun(capable):
    async with connect(capable) as wire:
        with capable.model.gate(1) as gate:
            turn = await wire.start(SENTENCE)
            for waited_s in (0.1, 0.5, 0.1):  # a chunk lasts 0.2 s
                await wire.advance(waited_s)
                gate.allow(1)
            await wire.advance()
        await wire.finish(turn)
    assert capable.metric("underruns_total") == 1


async def test_the_engine_is_told_when_each_listener_will_run_dry(capable):
    async with connect(capable) as wire:
        await wire.speak(SENTENCE + "Thanks.")
    first, second = capable.model.requests
    assert first.dry_at_s is None
    assert second.dry_at_s == pytest.approx(capable.loop.time() + len(first.text) * SECONDS_PER_CHAR + 0.2, abs=0.01)


async def test_a_paced_turn_holds_its_next_segment_until_most_of_its_audio_has_played():
    with fake_server(limits={"paced_lead_s": 0.5}) as server:
        async with connect(server) as wire:
            turn = await wire.start(SENTENCE + "Thanks.", paced=True)
            await wire.advance()
            await wire.advance(turn.seconds - 0.6)
            assert len(server.model.requests) == 1
            await wire.advance(0.2)
            assert (await wire.finish(turn)).outcome == "stop"


async def test_an_idle_turn_and_then_its_idle_socket_time_out():
    with fake_server(timeouts={"turn_idle_s": 3, "socket_idle_s": 5}) as server:
        async with connect(server) as wire:
            turn = await wire.start()
            await wire.advance(2.9)
            assert not turn.ending
            await wire.advance(0.2)
            await server.advance(10)
            assert await wire.close_code() == 1000
    assert turn.outcome == "idle"
    assert "timeouts.turn_idle_s" in turn.ending["message"]
    assert "timeouts.socket_idle_s" in wire.websocket.close_reason


@pytest.fixture
def tight():
    limits = {"text_chars": 100, "turns_per_socket": 2, "open_turns": 3, "sockets": 2, "message_bytes": 1000}
    with fake_server(limits=limits) as server:
        yield server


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
        await eventually(lambda: tight.parent.admission.turns.taken == 2)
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
