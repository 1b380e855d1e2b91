"""`streamtts serve` with two device processes: one port, and what the loss of each process costs."""

import asyncio
import contextlib
import re
import shutil
import signal

import httpx
import psutil
import pytest
from safetensors.torch import load_file, save_file

from streamtts.config import Config, ConfigError
from streamtts.launch import serving
from streamtts.models.nano.family import FOLDER
from tests.server.wire import LONG_TEXT, PATIENT, connect
from tests.serving import PATIENCE_S, eventually, server_process, wait_until

FROZEN_S = 4


@pytest.mark.parametrize(
    ("keys", "gpus", "devices", "fronts"),
    [
        ({}, 0, ("auto",), 0),
        ({}, 2, ("auto",), 8),
        ({"device": "all"}, 0, ("auto",), 0),
        ({"device": "all"}, 3, ("cuda:0", "cuda:1", "cuda:2"), 24),
        ({"device": ("cpu", "cpu")}, 0, ("cpu", "cpu"), 1),
        ({"device": ("cuda", "cuda:0"), "memory_gb": 30, "fronts": 0}, 1, ("cuda", "cuda:0"), 1),
    ],
)
def test_the_processes_follow_the_devices_and_the_cores(monkeypatch, keys, gpus, devices, fronts):
    monkeypatch.setattr(serving, "_count_gpus", lambda: gpus)
    monkeypatch.setattr(serving, "usable_cores", lambda: 64)
    planned = serving.plan(Config(**keys))
    assert (planned.devices, planned.fronts) == (devices, fronts)


def test_two_processes_on_one_gpu_must_be_told_how_to_share_it():
    with pytest.raises(ConfigError, match="memory_gb"):
        serving.plan(Config(device=("cuda", "cuda:0")))


@pytest.fixture(scope="module")
def _pair(tmp_path_factory):
    (file := tmp_path_factory.mktemp("pair") / "config.yaml").write_text("model: nano")
    timeouts = PATIENT | {"frozen_s": FROZEN_S}
    with server_process("--device", "cpu,cpu", "--config", file, limits={"turns": 4}, timeouts=timeouts) as server:
        server.file = file
        yield server
        children = psutil.Process(server.process.pid).children()
        server.process.terminate()
        assert server.process.wait(PATIENCE_S) == 0
        assert "Traceback" not in server.log() and not any(child.is_running() for child in children)


@pytest.fixture
def pair(_pair):
    wait_until(lambda: _pair.metric("devices") == 2)
    return _pair


def devices_of(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if "streamtts.launch.device" in child.cmdline()]


def probe(server, path):
    reply = httpx.get(server.url + path, timeout=PATIENCE_S)
    return reply.status_code, reply.json()["status"]


async def logged_device(server, turn):
    line = rf"device=(\d) request_id={turn.of('started')[0]['request_id']}\n"
    return (await eventually(lambda: re.search(line, server.log())))[1]


@pytest.mark.slow
class TestTwoDevices:
    async def test_they_share_one_port_one_limit_and_one_set_of_metrics(self, pair):
        async with connect(pair) as wire:
            turns = [await wire.start("Hello there.") for _ in range(2)]
            first, second = [await wire.finish(turn) for turn in turns]
        assert {await logged_device(pair, turn) for turn in turns} == {"0", "1"}
        assert len(first.audio) == len(second.audio) and wire.ready["limits"]["turns"] == 4
        for index in "01":
            assert pair.metric("step_seconds_count", device=index) > 0 < pair.metric("slots", device=index)
        for process in ("main", "front-0", "device-0", "device-1"):
            assert pair.metric("cpu_seconds_total", process=process) > 0
        assert pair.metric("resident_bytes", process="main") < pair.metric("resident_bytes", process="device-0") / 3

    async def test_a_pause_of_the_whole_server_is_no_hang_but_a_frozen_parent_fails_the_probes(self, pair):
        main = psutil.Process(pair.process.pid)
        everyone, restarts = [main, *main.children()], pair.metric("restarts_total")
        for process in everyone:
            process.suspend()
        await asyncio.sleep(FROZEN_S * 1.1)
        for process in everyone[1:]:
            process.resume()
        assert probe(pair, "/health") == (503, "failed")
        main.resume()
        async with connect(pair) as wire:
            assert (await wire.speak("Hello.")).outcome == "stop"
        assert (pair.metric("restarts_total"), probe(pair, "/ready")) == (restarts, (200, "ready"))

    async def test_a_frozen_devices_segments_move_to_the_other_and_it_is_started_again(self, pair):
        (frozen := devices_of(pair)[0]).suspend()
        async with connect(pair) as wire:
            turns = [await wire.start("Hello there.") for _ in range(2)]
            assert [(await wire.finish(turn)).outcome for turn in turns] == ["stop"] * 2
        assert len({await logged_device(pair, turn) for turn in turns}) == 1
        assert "it was frozen for 4 s" in pair.log()
        await eventually(lambda: not frozen.is_running())

    async def test_when_both_die_a_turn_that_was_sounding_fails_and_the_others_wait(self, pair):
        async with connect(pair) as wire:
            sounding = await wire.start("Please close the window and the door and the gate before you leave " * 3)
            await wire.until("audio", sounding)
            for device in devices_of(pair):
                device.kill()
            await eventually(lambda: probe(pair, "/ready") == (503, "restarting"))
            assert probe(pair, "/health") == (200, "ok")
            assert (await wire.speak("Hello.")).outcome == "stop"
            assert sounding.outcome == "internal"
        assert "outcome=internal" in pair.log() and "it was ended by SIGKILL" in pair.log()

    async def test_new_weights_roll_in_under_a_call_and_broken_ones_leave_the_old_serving(self, pair, tmp_path):
        async def change(model, words):
            pair.file.write_text(f"model: {model}")
            before = pair.log().count(words)
            pair.process.send_signal(signal.SIGHUP)
            await eventually(lambda: pair.log().count(words) > before)

        def served():
            return httpx.get(f"{pair.url}/v1/models").json()["data"][0]["id"]

        tuned, broken = (shutil.copytree(FOLDER, tmp_path / name) for name in ("tuned", "broken"))
        for shard in broken.glob("model*.safetensors"):
            save_file({name: tensor.flatten() for name, tensor in load_file(shard).items()}, shard)
        async with connect(pair) as wire:
            call = await wire.start(LONG_TEXT, paced=True)
            listening = asyncio.create_task(wire.finish(call))
            await change(broken, "the old ones go on serving")
            assert served() == "nano"
            pids = {device.pid for device in devices_of(pair)}
            await change(tuned, "the new weights are serving")
            assert served() == "tuned" and pids.isdisjoint(device.pid for device in devices_of(pair))
            await wire.send("cancel", call)
            assert (await listening).outcome == "cancelled"


@pytest.mark.slow
def test_a_device_that_cannot_start_again_ends_the_server_with_the_cause(tmp_path):
    model, prelude = (
        shutil.copytree(FOLDER, tmp_path / "m"),
        "from streamtts.launch import devices; devices.BACKOFF_S = ()",
    )
    with server_process(prelude=prelude, model=model, fronts=1, timeouts=PATIENT) as server:
        (model / "config.json").unlink()
        with contextlib.suppress(psutil.NoSuchProcess):
            devices_of(server)[0].kill()
        assert server.process.wait(PATIENCE_S) == 1
        assert re.match("error: a device could not start: cannot read .*config.json", server.log().splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "module", "function"),
    [("front", "server.transport.webserver", "run"), ("device", "device.startup.loading", "load_pipeline")],
)
def test_a_process_that_crashes_leaves_its_whole_traceback_and_its_cause(tmp_path, kind, module, function):
    (tmp_path / "broken.py").write_text(
        f"import runpy, streamtts.{module} as module; module.{function} = lambda *args: 1 / 0\n"
        f"runpy.run_module('streamtts.launch.{kind}', run_name='__main__')"
    )
    prelude = f"import sys; sys.path.append({str(tmp_path)!r}); from streamtts.launch import {kind}s as keeper"
    with server_process(prelude=f"{prelude}; keeper.MODULE = 'broken'", fronts=1, wait=False) as server:
        assert server.process.wait(PATIENCE_S) == 1
        assert "\nZeroDivisionError: division by zero\n" in server.log()
        assert server.log().endswith("it failed with ZeroDivisionError('division by zero')\n")
