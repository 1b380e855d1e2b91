"""Limits on the sum of what clients make the server hold, and on work that takes no seat."""

import asyncio
import contextlib
import json

import pytest
from websockets.frames import Frame, Opcode

from streamtts.session import flow
from streamtts.session.speaker import Speaker
from tests.fake import fake_server
from tests.server.vendors import openai, post, refusal
from tests.server.wire import LONG_TEXT, connect, connect_deaf
from tests.serving import eventually

MB = 1 << 20
# The budget of input is never less than one request needs, which these keep under it.
LIMITS = {
    "total_input_bytes": 3 * MB,
    "total_unsent_bytes": MB // 4,
    "text_chars": MB // 4,
    "upload_bytes": MB,
    "message_bytes": MB,
    "turns": 16,
}


@pytest.fixture
async def frugal():
    with fake_server(limits=LIMITS) as server:
        yield server
        await eventually(lambda: server.is_idle() and not server.metric("sockets"))


async def hold_text(wire):
    """A turn that holds 1 MB of the budget and has nothing to say."""
    turn = await wire.start(" " * LIMITS["text_chars"], end=False)
    await wire.sync()
    return turn


async def test_text_past_the_total_is_refused_by_name_while_small_turns_go_on_and_room_comes_back(frugal):
    async with connect(frugal) as wire:
        held = [await hold_text(wire) for _ in range(2)]
        held.append(await wire.start(" " * (LIMITS["text_chars"] // 2), end=False))
        refused = await wire.finish(await hold_text(wire))
        assert refused.outcome == "overloaded" and "limits.total_input_bytes" in refused.ending["message"]
        assert (await wire.speak("Hello.")).outcome == "stop"
        await wire.send("cancel", held[0])
        for turn in [*held[1:], await hold_text(wire)]:
            await wire.send("end", turn)
            assert (await wire.finish(turn)).outcome == "stop"


async def test_the_pronunciations_of_open_turns_count_towards_the_total(frugal):
    entries = {f"word{index}": "x" * 200 for index in range(1000)}
    async with connect(frugal) as wire:
        for _ in range(2):
            await wire.until("started", await wire.start(pronunciations=entries))
        refused = await wire.speak("", pronunciations=entries)
        assert refused.outcome == "overloaded" and "limits.total_input_bytes" in refused.ending["message"]


async def test_unfinished_bodies_past_the_total_are_refused_by_name(frugal):
    async def upload():
        reader, writer = await asyncio.open_connection("127.0.0.1", int(frugal.url.rpartition(":")[2]))
        head = f"POST /v1/audio/speech HTTP/1.1\r\nhost: localhost\r\ncontent-length: {MB}\r\n"
        with contextlib.closing(writer):
            writer.write(f"{head}content-type: application/json\r\n\r\n".encode() + b" " * (MB - 1))
            return await reader.readuntil(b"}")

    uploads = [asyncio.create_task(upload()) for _ in range(4)]
    reply = await next(asyncio.as_completed(uploads))
    assert reply.startswith(b"HTTP/1.1 503") and b"limits.total_input_bytes" in reply
    for each in uploads:
        each.cancel()


async def test_unfinished_websocket_messages_past_the_total_close_a_socket(frugal):
    frame = Frame(Opcode.TEXT, b" " * MB).serialize(mask=True)
    async with contextlib.AsyncExitStack() as stack:
        wires = [await stack.enter_async_context(connect(frugal)) for _ in range(4)]
        for wire in wires:
            wire.websocket.transport.write(frame[:-1])
        closes = [asyncio.create_task(wire.close_code()) for wire in wires]
        # The close frame may be lost to a reset, as the server leaves bytes unread.
        assert await next(asyncio.as_completed(closes)) in (1013, 1006)
        for wire in wires:
            wire.websocket.transport.abort()
        await asyncio.gather(*closes)
    await eventually(lambda: not frugal.metric("sockets"))
    async with connect(frugal) as wire:
        for _ in range(8):  # whole messages hold nothing once they are handled
            await wire.websocket.send(json.dumps({"type": "none"}).ljust(MB))
            assert (await wire.rejection())["code"] == "invalid_request"


async def test_a_client_that_pings_and_never_reads_is_dropped(frugal):
    pings = Frame(Opcode.PING, bytes(125)).serialize(mask=True) * 100
    async with connect_deaf(frugal) as deaf:
        transport, sent_bytes = deaf.websocket.transport, 0
        while not transport.is_closing():
            assert sent_bytes < 64 * MB
            if not transport.get_write_buffer_size():
                transport.write(pings)
                sent_bytes += len(pings)
            await asyncio.sleep(0.001)


async def test_unread_audio_past_the_total_ends_its_turn_and_no_other(frugal):
    requests = frugal.model.requests
    heavy = {"sample_rate": 48000, "encoding": "pcm_f32le", "speed": 0.5}
    async with connect_deaf(frugal) as deaf, connect(frugal) as wire:
        stuck = await deaf.start(LONG_TEXT, **heavy)
        await eventually(lambda: requests)
        await eventually(lambda: not frugal.seats.taken)
        assert (await wire.speak("Please close the window.", sample_rate=8000)).outcome == "stop"
        deaf.websocket.transport.resume_reading()
        assert "limits.total_unsent_bytes" in (await deaf.finish(stuck)).ending["message"]


def test_a_whole_file_counts_as_unread_audio_until_it_is_sent(frugal):
    def pause(seconds):
        return post(frugal, openai(f"[pause:{seconds}s]", stream=False))

    assert "limits.total_unsent_bytes" in refusal(pause(8))[2]
    assert frugal.metric("turns_total", protocol="openai", outcome="overloaded") == 1
    assert [len(pause(3).content) for _ in range(3)] == [3 * 48000] * 3


async def test_many_turns_with_nothing_to_say_take_as_little_of_each_pass_of_the_loop_as_one(frugal, monkeypatch):
    """A bystander needs a few passes of the event loop for its first audio, so this bounds its delay."""
    say, since_pass, per_pass = Speaker.say, [], []

    def end_pass():
        per_pass.append(len(since_pass))
        since_pass.clear()

    def counting(speaker, *arguments):
        if not since_pass:
            asyncio.get_running_loop().call_soon(end_pass)
        since_pass.append(speaker)
        return say(speaker, *arguments)

    monkeypatch.setattr(Speaker, "say", counting)
    frugal.release_clock()  # a rest is too short for the stopped clock to hold
    async with connect(frugal) as wire:
        turns = [await wire.start(". " * 1000) for _ in range(64)]
        await wire.sync()
        for turn in turns:
            await wire.until("started", turn)
        per_pass.clear()
        await eventually(lambda: len(per_pass) > 100 or frugal.is_idle())
        assert max(per_pass[1:]) <= 2 * flow.SILENT_BOUT
