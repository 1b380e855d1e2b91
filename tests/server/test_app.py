"""The routes that belong to no protocol, the limits on a body, and the app's lifespan."""

import asyncio
import gc
import http.client
import sys
from collections import Counter

import httpx
import pytest
import uvicorn

import streamtts_client
from streamtts.config import load_config
from streamtts.device.startup.warmups import WARMUPS
from streamtts.models.higgs.lm import HiggsLM
from streamtts.server.app import create_app
from streamtts.server.transport.listener import listen, url
from tests.fake import fake_server
from tests.models.higgs.tiny import write_checkpoint
from tests.server.wire import PATIENT, connect
from tests.serving import Address, eventually


def test_the_page_and_its_files_are_served_and_nothing_beside_them(fake):
    page = httpx.get(fake.url)
    assert page.headers["content-type"].startswith("text/html")
    assert "default-src 'self'" in page.headers["content-security-policy"]
    assert "javascript" in httpx.get(f"{fake.url}/web/client.js").headers["content-type"]
    for path in ("/web/%2e%2e/python/pyproject.toml", "/web/%00", "/web/" + "x" * 5000, "/nowhere"):
        assert httpx.get(fake.url + path).json()["error"]["code"] == "not_found"


async def test_a_websocket_at_a_wrong_path_is_not_taken_for_a_wrong_key(fake):
    for prefix in ("/v1", "/web"):
        with pytest.raises(streamtts_client.InvalidRequestError, match="/v1/tts"):
            async with streamtts_client.connect(fake.ws_url + prefix):
                pass


async def test_ended_turns_and_closed_sockets_leave_no_objects_behind(fake):
    """`make soak` watches the resident size too, over ten times as many."""

    async def client(numbers):
        for number in numbers:
            async with connect(fake) as wire:
                await wire.speak(str(number))

    async def objects_after(numbers):
        await asyncio.gather(*(client(numbers[first::8]) for first in range(8)))
        await eventually(lambda: fake.is_idle() and not fake.metric("sockets"))
        fake.model.requests.clear()
        gc.collect()
        return Counter(type(each).__name__ for each in gc.get_objects())

    # A leak grows in every round. Python's own caches, such as isinstance's, grow once.
    first, second, third = [await objects_after(range(start, start + 80)) for start in (0, 80, 160)]
    gained = (second - first) & (third - second)
    assert gained.total() < 80, gained


def test_the_model_is_listed_in_openais_shape(fake):
    listing = httpx.get(f"{fake.url}/v1/models").json()
    assert listing["object"] == "list"
    assert [(model["id"], model["object"]) for model in listing["data"]] == [("fake", "model")]


def test_a_body_of_unstated_length_is_refused_at_the_limit():
    with fake_server(limits={"upload_bytes": 1000}) as server:
        assert httpx.post(f"{server.url}/v1/audio/speech", content=iter([b" " * 1001])).status_code == 413


def test_a_body_that_is_too_large_or_stops_coming_is_refused_by_name():
    with fake_server(limits={"upload_bytes": 1000}, timeouts={"stall_s": 0.01}) as server:
        server.release_clock()
        address, path = server.url.removeprefix("http://"), "/v1/audio/speech"
        for length, status, named in [(10**12, 413, b"limits.upload_bytes"), (10, 408, b"timeouts.stall_s")]:
            connection = http.client.HTTPConnection(address)
            connection.request("POST", path, headers={"Content-Length": length})
            response = connection.getresponse()
            assert (response.status, named in response.read()) == (status, True)
            connection.close()


async def test_a_plain_asgi_server_gets_a_model_with_every_path_warm_before_the_first_request(tmp_path, monkeypatch):
    warmed = []
    for name, warmup in WARMUPS.items():

        async def recording(pipeline, name=name, warmup=warmup):
            await warmup(pipeline)
            warmed.append(name)

        monkeypatch.setitem(WARMUPS, name, recording)
    model = str(write_checkpoint(tmp_path / "model"))
    config = load_config(None, {"model": model, "port": 0, "voice_dir": str(tmp_path), "timeouts": PATIENT})
    server = uvicorn.Server(uvicorn.Config(create_app(config), lifespan="on", log_config=None))
    with listen(config) as listener:
        address, serve = Address(url(listener)), asyncio.create_task(server.serve([listener]))
        try:
            async with httpx.AsyncClient(timeout=None) as client:
                assert (await client.get(f"{address.url}/ready")).status_code == 200
            assert {"prefill_shapes", "voice_chat", "cloning"} <= set(warmed)
            async with connect(address) as wire:
                assert (await wire.speak("Hello.")).audio
        finally:
            server.should_exit = True
            await serve


async def test_the_probes_fail_once_an_actor_is_lost(tmp_path, monkeypatch):
    app = create_app(load_config(None, {"warmups": [], "voice_dir": str(tmp_path)}))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    async with app.router.lifespan_context(app), client:
        monkeypatch.setattr(HiggsLM, "step", lambda *arguments: sys.exit())
        request = {"input": "Hello.", "response_format": "pcm"}
        assert (await client.post("/v1/audio/speech", json=request)).status_code == 500
        for path in ("/ready", "/health"):
            response = await client.get(path)
            assert (response.status_code, response.json()) == (503, {"status": "failed"})
