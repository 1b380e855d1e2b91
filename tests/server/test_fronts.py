"""Sessions in processes of their own: one set of limits, and what the death of each process costs."""

import base64
import contextlib
import signal
from pathlib import Path

import httpx
import psutil
import pytest
import trustme

from streamtts.config import Config
from streamtts.link.errors import StartupError
from streamtts.server.transport.listener import listen
from tests.fake import fake_server
from tests.recordings import record
from tests.server.vendors import openai, post, stream
from tests.server.wire import LONG_TEXT, PATIENT, connect
from tests.serving import PATIENCE_S, eventually, server_process, wait_until


def fronts_of(pid=None):
    found = []
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [child] if "streamtts.launch.front" in child.cmdline() else []
    return found


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def holds(front, wire):
    return wire.websocket.local_address in [connection.raddr for connection in front.net_connections("tcp")]


@contextlib.asynccontextmanager
async def one_socket_on_each(server, fronts):
    """The kernel picks a front by the client's port, so this tries until it gets each."""
    async with contextlib.AsyncExitStack() as stack:
        wires = []
        for front in fronts:
            while not holds(front, wire := await stack.enter_async_context(connect(server))):
                await wire.websocket.close()
            wires.append(wire)
        yield wires


@pytest.fixture(scope="module")
def _two_fronts():
    others = set(fronts_of())
    with fake_server(fronts=2, limits={"turns": 2, "queued_turns": 0}, timeouts=PATIENT) as server:
        yield server, others


@pytest.fixture
def split(_two_fronts):
    server, others = _two_fronts
    yield server, [front for front in fronts_of() if front not in others]
    wait_until(server.is_idle)


def test_a_front_has_not_loaded_torch(split):
    for front in split[1]:
        mapped = Path(f"/proc/{front.pid}/maps").read_text()
        assert "libavcodec" in mapped and "libtorch" not in mapped


def test_a_second_server_cannot_join_the_port_that_the_fronts_share(split):
    with pytest.raises(StartupError, match="in use"):
        listen(Config(port=int(split[0].url.rpartition(":")[2])))


async def test_fronts_share_one_admission_and_one_set_of_metrics(split):
    server, fronts = split
    stopped = server.metric("turns_total", outcome="stop")
    async with one_socket_on_each(server, fronts) as wires:
        with server.model.gate():
            turns = [await wire.start("Hello.") for wire in wires]
            await eventually(lambda: server.seats.taken == 2)
            assert [(await wire.speak("Hello.")).outcome for wire in wires] == ["overloaded"] * 2
        assert [(await wire.finish(turn)).outcome for wire, turn in zip(wires, turns)] == ["stop"] * 2
        await eventually(lambda: server.metric("turns_total", outcome="stop") == stopped + 2)
        await eventually(lambda: server.metric("sockets") == 2)


async def test_a_clip_is_encoded_once_for_all_fronts(split):
    server, fronts = split
    reference = {"audio": base64.b64encode(record()).decode(), "text": "hello"}
    async with one_socket_on_each(server, fronts) as wires:
        first, second = [await wire.speak("Hello.", reference=reference) for wire in wires]
    assert len(server.model.clips) == 1
    assert first.audio and first.audio == second.audio


async def test_a_killed_front_loses_only_its_own_sockets_frees_its_seats_and_is_replaced(split):
    server, fronts = split
    async with one_socket_on_each(server, fronts) as (doomed, spared):
        expected = await spared.speak("Hello there.")
        with server.model.gate():
            await doomed.start(LONG_TEXT)
            turn = await spared.start("Hello there.")
            await eventually(lambda: server.seats.taken == 2)
            before = set(fronts_of())
            fronts[0].kill()
            assert await doomed.close_code() == 1006
            await eventually(lambda: (server.seats.taken, server.parent.admission.sockets.taken) == (1, 1))
        assert (await spared.finish(turn)).outcome == "stop"
        assert len(turn.audio) == len(expected.audio)
    (successor,) = await eventually(lambda: set(fronts_of()) - before)
    async with one_socket_on_each(server, [successor, fronts[1]]) as wires:
        assert [(await wire.speak("Hello.")).outcome for wire in wires] == ["stop"] * 2


async def test_a_killed_main_process_fails_every_turn_and_leaves_no_process_behind():
    with server_process(fronts=2, timeouts=PATIENT) as server:
        fronts, children = fronts_of(server.process.pid), psutil.Process(server.process.pid).children()
        async with one_socket_on_each(server, fronts) as wires:
            turns = [await wire.start(LONG_TEXT, paced=True) for wire in wires]
            for wire, turn in zip(wires, turns):
                await wire.until("audio", turn)
            server.process.kill()
            for wire in wires:
                await wire.close_code()
        assert [turn.outcome for turn in turns] == ["internal"] * 2
        await eventually(lambda: all(map(has_ended, children)))


async def test_a_signal_to_every_process_drains_the_turns_of_every_front():
    """As systemd sends it."""
    with server_process(fronts=2, timeouts=PATIENT) as server:
        fronts = fronts_of(server.process.pid)
        async with one_socket_on_each(server, fronts) as wires:
            turns = [await wire.start("Hello", end=False) for wire in wires]
            for wire, turn in zip(wires, turns):
                await wire.until("started", turn)
            for process in (*fronts[0].parent().children(), server.process):
                process.send_signal(signal.SIGTERM)
            await eventually(lambda: "draining 2 turns" in server.log())
            for wire, turn in zip(wires, turns):
                await wire.send("end", turn)
                assert (await wire.close_code(), turn.outcome) == (1001, "stop")
        assert server.process.wait(PATIENCE_S) == 0
        assert server.log().count("outcome=stop") == 2 and "ERROR" not in server.log()
        assert all(map(has_ended, fronts))


async def test_every_probe_is_answered_until_the_last_front_has_drained():
    def readiness():
        return {httpx.get(f"{server.url}/ready", timeout=PATIENCE_S).status_code for _ in range(16)}

    with server_process(fronts=3, timeouts=PATIENT) as server:
        idle, doomed, busy = fronts_of(server.process.pid)
        async with one_socket_on_each(server, [busy]) as (wire,):
            turn = await wire.start("Hello", end=False)
            await wire.until("started", turn)
            server.process.terminate()
            await eventually(lambda: readiness() == {503})
            doomed.kill()
            # A listener with no front would hold its share of the requests unanswered.
            await eventually(lambda: sum(x.status == "LISTEN" for x in busy.parent().net_connections("tcp")) == 2)
            assert readiness() == {503}
            assert not has_ended(idle)
            await wire.send("end", turn)
            assert (await wire.finish(turn)).outcome == "stop"
        assert server.process.wait(PATIENCE_S) == 0


def test_a_front_that_cannot_start_again_is_tried_a_few_times_and_ends_the_server_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr("streamtts.launch.fronts.BACKOFF_S", (0, 0))
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key := tmp_path / "key.pem")
    others = set(fronts_of())
    with fake_server(fronts=1, tls_cert=key, timeouts=PATIENT) as server:
        key.unlink()
        (set(fronts_of()) - others).pop().kill()
        assert (
            wait_until(lambda: server.parent.failure) == f"a front could not start: cannot read {key}, which TLS needs"
        )


async def test_a_frozen_front_is_replaced_and_its_seats_are_freed():
    others = set(fronts_of())
    with fake_server(fronts=1, timeouts=PATIENT | {"frozen_s": 2}) as server:
        async with connect(server) as wire:
            with server.model.gate():
                await wire.start("Hello.")
                await eventually(lambda: server.seats.taken)
                (set(fronts_of()) - others).pop().suspend()
                await eventually(server.is_idle)
            assert await wire.close_code() == 1006
        async with connect(server) as wire:
            assert (await wire.speak("Hello.")).outcome == "stop"
        assert server.metric("restarts_total", process="front-0") >= 1


async def test_the_budget_of_unsent_audio_is_the_whole_servers_however_many_fronts_it_has():
    def file_of(seconds):
        return openai("[pause:20s] Hi. " * (seconds // 20), stream=False)

    with fake_server(fronts=2, timeouts=PATIENT, limits={"total_unsent_bytes": 250 * 48000}) as server:
        assert post(server, file_of(200)).status_code == 200
        with stream(server, file_of(200)) as unread:
            assert unread.status_code == 200
            await eventually(lambda: any(any(front.held.values()) for front in list(server.parent.fronts)))
            assert {post(server, file_of(100)).status_code for _ in range(8)} == {503}  # from either front
        await eventually(lambda: post(server, file_of(200)).status_code == 200)
