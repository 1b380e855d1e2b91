import asyncio
import importlib
from pathlib import Path

import pytest

from tests.fake import fake_server
from tests.server.wire import connect
from tests.serving import eventually


@pytest.fixture
def soak(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "tools")
    soak = importlib.import_module("soak")
    monkeypatch.setattr(soak, "RETRY_AFTER_S", 0.01)
    monkeypatch.setattr(soak, "resident_mb", lambda server: 100)
    return soak


async def test_every_turn_is_spoken_when_the_seats_have_fallen_below_the_clients(soak, capsys):
    with fake_server(limits={"turns": 1, "queued_turns": 0}) as server:
        with server.model.gate():
            soaking = asyncio.create_task(soak.many_turns(server, capacity=3, scale=0.005))
            await eventually(lambda: server.metric("turns_total", outcome="overloaded"))
        await soaking
        assert len(server.model.requests) == 10
    report = capsys.readouterr().out
    assert report.startswith("10 turns") and " 0 refusals" not in report


async def test_a_seat_that_is_never_given_back_fails_the_run(soak, monkeypatch):
    monkeypatch.setattr(soak, "PATIENCE_S", 0.1)
    with fake_server(limits={"turns": 1, "queued_turns": 0}) as server, server.model.gate():
        async with connect(server) as wire:
            await wire.start("Hello.")
            await eventually(lambda: server.seats.taken)
            with pytest.raises(TimeoutError):
                await soak.many_turns(server, capacity=1, scale=0.005)
