"""`streamtts serve` as a process: signals, exit statuses and what it prints."""

import signal
import socket
import subprocess
import sys

import httpx
import pytest
import websockets

from tests.server.wire import LONG_TEXT, PATIENT, connect
from tests.serving import PATIENCE_S, server_process, wait_until


def exit_status(server):
    status = server.process.wait(PATIENCE_S)
    assert "Traceback" not in server.log(), server.log()
    return status


async def test_sigterm_lets_live_turns_finish_and_the_log_has_a_line_a_turn_and_no_secrets():
    query = "?api_key=hunter2"
    with server_process(timeouts=PATIENT, env={"STREAMTTS_API_KEY": "hunter2"}) as server:
        assert httpx.get(f"{server.url}/v1/models?api_key=hunter3").status_code == 401
        async with connect(server, query) as wire, connect(server, query) as unused:
            await wire.speak("Swordfish.", voice="swordfish")
            live = await wire.start("Swordfish is", end=False)
            await wire.until("started", live)
            server.process.send_signal(signal.SIGTERM)
            assert await unused.close_code() == 1001
            assert [httpx.get(server.url + path).status_code for path in ("/ready", "/health")] == [503, 200]
            assert (await wire.speak("Hello.")).outcome == "shutting_down"
            with pytest.raises(websockets.InvalidStatus, match="503"):
                async with connect(server, query):
                    pass
            await wire.send("text", live, text=" the word.")
            await wire.send("end", live)
            assert await wire.close_code() == 1001
        assert (live.outcome, len(live.words)) == ("stop", 4)
        assert exit_status(server) == 0
        log = server.log()
    outcomes = [line.split("outcome=")[1].split()[0] for line in log.splitlines() if " turn " in line]
    assert outcomes == ["unknown_voice", "shutting_down", "stop"]
    assert "hunter" not in log and "swordfish" not in log.lower()
    assert "ERROR" not in log and "WARNING" not in log


@pytest.mark.parametrize(
    ("number", "drain_s", "status", "last_words"),
    [(signal.SIGTERM, 0.1, 0, "outcome=shutting_down"), (signal.SIGINT, PATIENCE_S * 2, 130, "interrupted")],
)
async def test_the_drain_deadline_and_ctrl_c_end_live_turns_with_an_error(number, drain_s, status, last_words):
    with server_process(timeouts=PATIENT | {"drain_s": drain_s}) as server:
        async with connect(server) as wire:
            turn = await wire.start(LONG_TEXT, paced=True)
            await wire.until("audio", turn)
            server.process.send_signal(number)
            assert await wire.close_code() == 1001
        assert turn.outcome == "shutting_down"
        assert exit_status(server) == status
        assert last_words in server.log().splitlines()[-1]


async def test_a_hung_engine_fails_its_turns_and_the_process():
    prelude = "import time\nfrom streamtts.models.higgs.lm import HiggsLM\nHiggsLM.step = lambda *_: time.sleep(1e6)"
    with server_process(prelude=prelude, hang_timeout_s=0.5, fronts=0) as server:
        async with connect(server) as wire:
            assert (await wire.speak("Hello.")).outcome == "internal"
        assert exit_status(server) == 1
        assert server.log().splitlines()[-1].startswith("error: the engine hung")


def test_ctrl_c_while_the_model_loads_is_one_line():
    prelude = (
        "import time\nfrom streamtts.models import registry\n"
        "registry.find = lambda *_: print('loading', flush=True) or time.sleep(1e6)"
    )
    with server_process(prelude=prelude, wait=False, fronts=0) as server:
        wait_until(lambda: "loading" in server.log())
        server.process.send_signal(signal.SIGINT)
        assert exit_status(server) == 130
        assert server.log() == "loading\ninterrupted\n"


def test_a_taken_port_is_one_line_before_torch_is_even_imported():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with server_process(prelude="import sys; sys.modules['torch'] = None", port=port, wait=False) as server:
            assert exit_status(server) == 1
            assert server.log() == f"error: port {port} on 127.0.0.1 is in use; choose another with --port\n"


@pytest.mark.parametrize(
    ("keys", "named"), [({"model": "/no/such/model"}, "/no/such/model"), ({"engine.kv_positions": 2**31}, "memory")]
)
def test_a_missing_model_or_too_little_memory_is_one_line(keys, named):
    with server_process(wait=False, env={"HF_HUB_OFFLINE": "1"}, **keys) as server:
        assert exit_status(server) == 1
        (line,) = server.log().splitlines()
    assert line.startswith("error: ") and named in line


def test_a_wide_address_with_no_key_is_warned_of():
    """The process is told that its loopback socket is a wide one, so that no test listens beyond loopback."""
    prelude = "from streamtts.server.middleware import access\naccess.is_loopback = lambda host: False"
    with server_process(prelude=prelude, model="/no/such/model", wait=False, env={"HF_HUB_OFFLINE": "1"}) as server:
        exit_status(server)
        assert "WARNING listening on 127.0.0.1 with no API key" in server.log()


def test_the_module_runs_as_the_command():
    result = subprocess.run([sys.executable, "-m", "streamtts", "serve", "--set", "prot=1"], capture_output=True)
    assert result.returncode == 1
    assert result.stderr.startswith(b"error: unknown config key 'prot'; allowed: ")
