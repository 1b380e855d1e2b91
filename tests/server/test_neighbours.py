"""What one client can take of the server at the cost of the others."""

import asyncio
import contextlib
import gc
import json
import logging
import subprocess
import sys
import tracemalloc

import httpx
import pytest
import websockets

from streamtts.server.protocols.reading import MAX_VALUES
from streamtts.session import reports
from tests.fake import fake_server
from tests.recordings import record
from tests.server.vendors import (
    cartesia,
    cartesia_socket,
    elevenlabs,
    elevenlabs_socket,
    http,
    openai,
    post,
    refusal,
    stream,
)
from tests.server.wire import connect
from tests.serving import PATIENCE_S, eventually

MB = 1 << 20
KEYS = [{"name": "trial", "key": "a", "turns": 1}, {"name": "large", "key": "b"}, {"name": "other", "key": "c"}]


@contextlib.contextmanager
def tracing():
    tracemalloc.start()
    try:
        yield lambda: (gc.collect(), tracemalloc.get_traced_memory())[1]
    finally:
        tracemalloc.stop()


async def test_turns_that_have_ended_leave_nothing_of_ours_for_the_garbage_collector():
    """It would free hundreds of them in one pause, and listeners who had just begun would run dry."""
    text = "Your order is on its way. It will arrive <b>before</b> noon. And "
    with fake_server() as server:
        async with connect(server) as wire, cartesia_socket(server) as calls, elevenlabs_socket(server) as labs:
            gc.collect()
            gc.set_debug(gc.DEBUG_SAVEALL)
            try:
                await wire.speak(text)
                await asyncio.to_thread(post, server, openai(text, response_format="mp3"))
                await calls.send("whole", text, add_timestamps=True)
                await calls.ending("whole")
                await calls.send("cut", text, more=True)
                await calls.until("cut", "chunk")
                await calls.cancel("cut")
                await labs.send(context_id="whole", text=text, flush=True)
                await labs.send(context_id="whole", close_context=True)
                await labs.until("whole", "isFinal")
                await eventually(server.is_idle)
                gc.collect()
                kinds = {type(garbage) for garbage in gc.garbage}
            finally:
                gc.set_debug(0)
                gc.garbage.clear()
    assert not {kind for kind in kinds if kind.__module__.startswith("streamtts.session")}


async def test_no_key_can_hold_every_open_turn_and_one_with_turns_holds_only_its_part():
    with fake_server(api_keys=KEYS, limits={"open_turns": 64, "turns": 8}) as server:
        async with contextlib.AsyncExitStack() as held:
            opened = []
            for key in "abc":
                wire = await held.enter_async_context(connect(server, f"?api_key={key}"))
                turns = [await wire.start() for _ in range(64)]
                await wire.advance()
                opened.append(sum(not turn.ending for turn in turns))
                assert "this API key has its share" in turns[-1].ending["message"]
    assert opened == [8, 42, 11]


async def test_no_key_can_hold_every_socket_but_a_servers_only_key_can():
    for keys, share in [(KEYS, 2), (KEYS[:1], 16)]:
        with fake_server(api_keys=keys, limits={"sockets": 16, "turns": 8}) as server:
            async with contextlib.AsyncExitStack() as held:
                for _ in range(share):
                    await held.enter_async_context(connect(server, "?api_key=a"))
                with pytest.raises(websockets.InvalidStatus, match="503"):
                    await held.enter_async_context(connect(server, "?api_key=a"))
                if keys is KEYS:
                    await held.enter_async_context(connect(server, "?api_key=c"))


async def test_no_key_can_hold_all_the_memory():
    limits = {"total_input_bytes": 16 * MB, "text_chars": MB // 4, "upload_bytes": MB, "message_bytes": MB}
    with fake_server(api_keys=KEYS, limits=limits) as server:
        async with connect(server, "?api_key=b") as greedy, connect(server, "?api_key=c") as other:
            held = [await greedy.start(" " * (MB // 4), end=False) for _ in range(16)]
            await greedy.advance()
            refusals = [turn.ending["message"] for turn in held if turn.ending]
            assert len(refusals) in (4, 5) and all("this API key has its share" in message for message in refusals)
            assert (await other.speak(" " * (MB // 4))).outcome == "stop"


async def test_an_idle_socket_keeps_nothing_of_its_last_message(capable):
    async with contextlib.AsyncExitStack() as held:
        wires = [await held.enter_async_context(connect(capable)) for _ in range(6)]
        with tracing() as traced:
            for wire, parts in zip(wires, [1, 1, 1, 2, 2, 2]):
                message = json.dumps({"type": "none"}).ljust(2 * MB)
                await wire.websocket.send(message if parts == 1 else [message[:MB], message[MB:]])
                await wire.rejection()
            del message
            await capable.advance(0)
            assert traced()[0] < MB


@pytest.mark.parametrize("flushes", [False, True])
async def test_many_tiny_messages_take_no_more_than_they_are_charged(capable, flushes):
    async with connect(capable) as wire:
        with capable.model.gate():
            turn = await wire.start("Hello there. And", end=False)
            await eventually(lambda: capable.model.requests)
            with tracing() as traced:
                for _ in range(5000):
                    await wire.send("text", turn, text="ŉ")
                    if flushes:
                        await wire.send("flush", turn)
                await wire.sync()
                assert traced()[0] < 5000 * (260 if flushes else 4) + 30_000


@pytest.mark.parametrize("field", ["language", "references", "pronunciations", "ref_audio", "unknown"])
def test_a_request_of_countless_values_is_refused_before_they_are_built(capable, field):
    values = b"{" + b'"a":"b",' * 500_000 + b'"a":"b"}' if field == "pronunciations" else b"[" + b"{}," * MB + b"{}]"
    body = b'{"input": "Hello.", "%s": %s}' % (field.encode(), values)
    with http(capable) as client, tracing() as traced:
        status, _, message = refusal(client.post("/v1/audio/speech", content=body))
        assert status == 400 and str(MAX_VALUES) in message
        assert traced()[1] < 5 * len(body)


def test_marks_within_a_text_are_no_values(capable):
    assert post(capable, openai("Hi.", padding='a, [b], {"c\\": ' * MAX_VALUES)).status_code == 200


@pytest.mark.parametrize(
    "request_",
    [openai("[pause:30s] Hi. " * 8, stream=False), elevenlabs("[pause:30s] Hi. " * 8, route="/with-timestamps")],
)
async def test_a_whole_file_that_is_not_read_stalls_and_frees_the_budget(request_):
    with fake_server(limits={"total_unsent_bytes": 16 * MB}) as server, stream(server, request_) as unread:
        assert refusal(post(server, request_))[1] == "overloaded"
        await server.advance(server.config.timeouts.stall_s + 1)
        assert post(server, request_).status_code == 200
        with pytest.raises(httpx.RemoteProtocolError):
            unread.read()


async def test_a_flood_of_refusals_is_counted_in_full_and_logged_in_brief(capable, caplog):
    caplog.set_level(logging.INFO, "streamtts.turns")
    async with connect(capable) as wire:
        for _ in range(500):
            await wire.start(speed=99)
        await wire.advance(reports.PERIOD_S)
        assert (await wire.speak("Hello.")).outcome == "stop"
    assert capable.metric("turns_total", outcome="invalid_request") == 500
    assert len(caplog.messages) == reports.SINGLY + 2 and f"count={500 - reports.SINGLY}" in caplog.messages[-2]


def test_a_log_that_nobody_reads_loses_lines_and_holds_up_nothing():
    program = (
        "import logging, sys; from streamtts.launch.process import *; start_logging(replace_handlers=True)\n"
        "for _ in range(2 * QUEUED_LINES): logging.error('a line')\n"
        "print('went on', flush=True); sys.stdin.read(); flush_log(); logging.error('the last')"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as process:
        assert process.stdout.readline() == "went on\n"
        for _ in range(5000):
            process.stderr.readline()
        assert "lines of the log were dropped" in process.communicate(timeout=PATIENCE_S)[1]


async def test_an_upload_whose_client_has_left_is_neither_encoded_nor_stored(capable, monkeypatch):
    began, stopped = asyncio.Queue(), []

    async def encode(samples, text):
        loop.call_soon_threadsafe(began.put_nowait, None)
        try:
            await asyncio.Future()
        finally:
            stopped.append(True)

    loop = asyncio.get_running_loop()
    monkeypatch.setattr(capable.model, "encode", encode)
    async with http(capable, httpx.AsyncClient) as client:
        upload = asyncio.create_task(client.post("/v1/audio/voices", data={"name": "a"}, files={"audio": record()}))
        await began.get()
        upload.cancel()
        await eventually(lambda: stopped)
        assert "a" not in [voice["id"] for voice in (await client.get("/v1/audio/voices")).json()["voices"]]


async def test_a_turn_that_is_playing_out_a_long_pause_holds_no_seat():
    with fake_server(limits={"turns": 1, "queued_turns": 0}) as server:
        async with connect(server) as wire:
            paused = []
            for options in ({"paced": True}, {"end": False}):
                paused.append(await wire.start('Hi. <break time="20s"/> There.', **options))
                await wire.advance(0.5)
            assert (await wire.speak("Hello.")).outcome == "stop"
            await wire.send("end", paused[1])
            await wire.advance(25)
            assert [(turn.outcome, round(turn.seconds)) for turn in paused] == [("stop", 21)] * 2


def test_speech_that_was_cut_off_says_so_wherever_a_protocol_has_room(capable):
    capable.model.reason = "length"
    for request in (openai(stream=False), elevenlabs(route="")):
        assert post(capable, request).headers["x-finish-reason"] == "length"
    events = "/tts/sse", cartesia()[1]
    timed = [elevenlabs(route=route) for route in ("/with-timestamps", "/stream/with-timestamps")]
    for request in (openai(stream_format="sse"), events, *timed):
        assert (
            json.loads(post(capable, request).text.strip().splitlines()[-1].removeprefix("data: "))["reason"]
            == "length"
        )
