"""The load generator, through its worker processes and real sockets."""

import asyncio
import json
import subprocess
import sys

import pytest

from streamtts.bench.load import measure, plan
from streamtts.bench.prompts import Prompt
from streamtts.bench.sentences import SENTENCES
from streamtts.bench.workloads import Target
from tests.clients.scripted import RATE, scripted


def bench(*args):
    return subprocess.run([sys.executable, "-m", "streamtts", "bench", *map(str, args)], capture_output=True, text=True)


async def run(script, prompts, clients=1, rate=None, **target):
    async with scripted(script) as url:
        return await asyncio.to_thread(measure, plan(Target(url=url, **target), prompts, clients, 2, rate, 0), rate)


def test_a_sweep_against_a_real_server_prints_a_table_and_writes_json(server, tmp_path):
    path = tmp_path / "figures.json"
    result = bench("--url", server.url, "--clients", "1,2", "--requests", 2, "--wer", "--json", path)
    assert result.returncode == 0, result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["clients", "1", "2"]
    for figures in json.loads(path.read_text())["runs"]:
        assert (figures["requests"], figures["failures"]) == (2, 0)
        assert 8 < len(SENTENCES[0] + SENTENCES[1]) / figures["audio_s"] < 25  # characters a second
        assert figures["word_error"] < 0.2


@pytest.mark.parametrize("flags", [("--clients", "1,0"), ("--rate", "nan"), ("--requests", "1.5")])
def test_a_bad_number_is_refused_by_name(flags):
    result = bench(*flags)
    assert result.returncode == 2
    assert f"argument {flags[0]}" in result.stderr


async def test_failures_are_counted_and_no_request_goes_missing():
    async def script(peer):
        id = await peer.start()
        await peer.audio(id, bytes(2 * RATE))
        await peer.done(id)
        await peer.send("error", id=await peer.start(), code="overloaded", message="full")
        await peer.start()
        await peer.socket.close()

    figures, _ = await run(script, [Prompt("Hi.")] * 5)
    assert (figures.requests, figures.errors) == (5, {"overloaded": 1, "connection": 3})
    assert figures.audio_s == pytest.approx(1)


async def test_a_silent_server_times_out():
    figures, _ = await run(lambda peer: peer.until("cancel"), [Prompt("Hi.")], timeout_s=0.01)
    assert figures.errors == {"timeout": 1}


async def test_poisson_requests_do_not_wait_for_earlier_ones_and_carry_their_clips(tmp_path):
    clip = tmp_path / "clip.wav"
    clip.write_bytes(b"abc")
    starts = []

    async def script(peer):
        starts.extend([(await peer.until("start"))[-1] for _ in range(3)])
        for start in starts:
            await peer.audio(start["id"], bytes(2))
            await peer.done(start["id"])

    figures, _ = await run(script, [Prompt("Hi.", str(clip), "Said.")] * 3, rate=100)
    assert (figures.failures, figures.peak_streams) == (0, 3)
    assert [start["reference"] for start in starts] == [{"audio": "YWJj", "text": "Said."}] * 3


async def test_a_paced_client_lets_each_turn_play_out_before_the_next():
    async def script(peer):
        while (start := (await peer.until("start"))[-1])["paced"]:
            await peer.audio(start["id"], bytes(RATE))
            await peer.done(start["id"])

    _, (first, second) = await run(script, [Prompt("Hi.")] * 2, paced=True)
    assert second.sent_s >= first.first_audio_s + 0.5


def test_a_worker_imports_neither_torch_nor_numpy():
    code = "import sys, streamtts.bench.worker; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
