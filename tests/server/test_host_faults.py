"""Faults of the machine are named as such, and cost only what they must."""

import asyncio
import errno
import fcntl
import os
from pathlib import Path

import httpx
import pytest
import websockets

from streamtts.session.voices import library
from tests.recordings import record
from tests.server.vendors import get, http, openai, post, refusal
from tests.server.wire import connect
from tests.serving import eventually


def upload(client, name):
    return client.post("/v1/audio/voices", data={"name": name}, files={"audio": record()})


@pytest.fixture
def stocked(capable):
    with http(capable) as client:
        assert upload(client, "desk").status_code == 201
    return capable


async def test_another_servers_lock_holds_up_only_the_uploads_and_those_for_a_while(stocked, monkeypatch):
    async with http(stocked, httpx.AsyncClient) as client:
        with Path(stocked.config.voice_dir, ".lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            monkeypatch.setattr(library, "LOCK_WAIT_S", 0)
            assert refusal(await upload(client, "late"))[:2] == (503, "overloaded")
            monkeypatch.setattr(library, "LOCK_WAIT_S", 600)
            checked, check = [], stocked.model.check
            monkeypatch.setattr(stocked.model, "check", lambda request: checked.append(check(request)))
            uploads = asyncio.gather(*(upload(client, f"new{index}") for index in range(8)))
            await eventually(lambda: len(checked) == 8)
            async with connect(stocked) as wire:
                assert (await wire.speak("Hello.", voice="desk")).outcome == "stop"
            assert not uploads.done()
        assert {reply.status_code for reply in await uploads} == {201}


@pytest.mark.parametrize(("number", "status"), [(errno.EMFILE, 503), (errno.EIO, 500)])
async def test_a_directory_that_cannot_be_read_is_neither_empty_nor_damaged(stocked, monkeypatch, number, status):
    def failing(function):
        def call(path, *arguments, **options):
            if str(path).startswith(stocked.config.voice_dir):
                raise OSError(number, os.strerror(number))
            return function(path, *arguments, **options)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", failing(os.listdir))
        patch.setattr(Path, "open", failing(Path.open))
        for reply in (get(stocked, "/v1/audio/voices"), get(stocked, "/voices"), post(stocked, openai(voice="desk"))):
            assert reply.status_code == status and os.strerror(number) in refusal(reply)[2]
        if status == 503:
            with pytest.raises(websockets.InvalidStatus, match="503"):
                await connect(stocked).__aenter__()
        else:
            async with connect(stocked) as wire:
                assert (await wire.speak("Hello.")).outcome == "stop"
    assert post(stocked, openai(voice="desk")).status_code == 200
