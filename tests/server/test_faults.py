"""Faults injected into the actors of a server that is speaking."""

import asyncio
import base64
import threading

import httpx
import pytest
import torch

from tests.models.higgs.tiny import write_checkpoint
from tests.recordings import record
from tests.server.wire import FIRST_AUDIO_STEPS, LONG_TEXT, PATIENT, Gate, connect
from tests.serving import eventually, serving

FAULTS = [RuntimeError("a bug"), torch.OutOfMemoryError("no memory"), MemoryError()]


@pytest.fixture(scope="module")
def cloner(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("higgs"))


@pytest.fixture(scope="module")
def one_at_a_time():
    """With batches of one, it is certain which turns a failed batch concerns."""
    with serving(engine={"max_batch": 1}, limits={"turns": 4}, timeouts=PATIENT, hang_timeout_s=600) as server:
        yield server


def reference():
    return {"audio": base64.b64encode(record()).decode(), "text": "hello"}


def target(server, actor):
    family = server.pipeline.family
    return {"engine": (family.lm, "step"), "vocoder": (family.codec, "decode"), "encoder": (family.cloner, "clone")}[
        actor
    ]


def raise_once(monkeypatch, owner, name, error):
    original, errors = getattr(owner, name), [error]

    def faulty(*arguments):
        if errors:
            raise errors.pop()
        return original(*arguments)

    monkeypatch.setattr(owner, name, faulty)


@pytest.mark.parametrize("error", FAULTS, ids=repr)
@pytest.mark.parametrize("actor", ["engine", "vocoder"])
async def test_a_failed_batch_fails_only_its_own_turns(one_at_a_time, monkeypatch, actor, error):
    server = one_at_a_time
    async with connect(server) as one, connect(server) as two:
        with Gate(server, monkeypatch) as gate:
            victim = await one.start(LONG_TEXT)
            gate.allow(FIRST_AUDIO_STEPS)
            await one.until("audio", victim)
            await eventually(lambda: gate.is_holding)
            same_socket, other_socket = await one.start("Hello."), await two.start("Hello.")
            await eventually(lambda: server.seats.taken == 3)
            raise_once(monkeypatch, *target(server, actor), error)
        assert (await one.finish(victim)).outcome == "internal"
        assert (await one.finish(same_socket)).outcome == (await two.finish(other_socket)).outcome == "stop"
    await eventually(server.is_idle)
    assert httpx.get(f"{server.url}/ready").status_code == 200


async def test_a_failed_encoding_fails_only_its_own_turn(cloner, monkeypatch):
    with serving(model=cloner, timeouts=PATIENT) as server:
        async with connect(server) as wire:
            bystander = await wire.start(LONG_TEXT, paced=True)
            await wire.until("audio", bystander)
            for error in FAULTS:
                raise_once(monkeypatch, *target(server, "encoder"), error)
                assert (await wire.speak("Hello.", reference=reference())).outcome == "internal"
            assert (await wire.speak("Hello.", reference=reference())).audio
            await wire.send("cancel", bystander)
            assert (await wire.finish(bystander)).outcome == "cancelled"


async def test_a_bug_in_a_turn_fails_that_turn_and_is_logged_without_its_text(nano, monkeypatch, caplog):
    def prompt(text, *rest):
        raise KeyError(text)

    async with connect(nano) as wire:
        with monkeypatch.context() as patch:
            patch.setattr(nano.pipeline.family.lm, "prompt", prompt)
            failed = await wire.speak("swordfish")
        assert (await wire.speak("Hello.")).outcome == "stop"
    assert failed.outcome == "internal"
    assert "KeyError" in caplog.text
    assert "swordfish" not in caplog.text


@pytest.mark.parametrize(
    ("actor", "fate"), [("engine", "died"), ("vocoder", "died"), ("encoder", "died"), ("engine", "hung")]
)
async def test_a_lost_actor_fails_every_turn_and_closes_the_sockets(cloner, monkeypatch, actor, fate):
    stuck, released = threading.Event(), threading.Event()

    def fault(*arguments):
        if fate == "hung":
            stuck.set()
            released.wait()
        raise SystemExit

    with serving(model=cloner, timeouts=PATIENT, hang_timeout_s=600) as server:
        async with connect(server) as wire, connect(server) as unused:
            await wire.start()
            speaking = await wire.start(LONG_TEXT)
            await wire.until("audio", speaking)
            monkeypatch.setattr(*target(server, actor), fault)
            if fate == "hung":
                await asyncio.to_thread(stuck.wait)
                server.loop.call_soon_threadsafe(server.pipeline._supervisor.watch, 0.05)
            if actor == "encoder":
                await wire.start(reference=reference())
            assert await wire.close_code() == await unused.close_code() == 1011
        released.set()
        assert f"{actor} {fate}" in server.parent.failure
    assert {turn.outcome for turn in wire.turns.values()} == {"internal"}
