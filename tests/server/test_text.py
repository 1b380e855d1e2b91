"""Markup, pauses and pronunciations through each protocol's own socket or route."""

import numpy as np
import pytest

from tests.server import vendors
from tests.server.wire import connect, record_requests

TEXT = '<think>Check.</think>Hold [2]. <break time="1.5s"/> <spell>4A</spell>'
RATE = 24000


async def native(server):
    async with connect(server) as wire:
        return (await wire.speak(TEXT, sample_rate=RATE)).audio


async def cartesia_socket(server):
    async with vendors.cartesia_socket(server) as socket:
        for start in range(0, len(TEXT), 3):
            await socket.send("a", TEXT[start : start + 3], more=start + 3 < len(TEXT))
        await socket.ending("a")
    return socket.audio("a")


async def elevenlabs_socket(server):
    async with vendors.elevenlabs_socket(server, output_format=f"pcm_{RATE}") as socket:
        await socket.send(context_id="a", text=TEXT, flush=True)
        await socket.send(context_id="a", close_context=True)
        await socket.until("a", "isFinal")
    return socket.audio("a")


@pytest.mark.parametrize("speak", [native, cartesia_socket, elevenlabs_socket])
async def test_every_socket_reads_markup(nano, monkeypatch, speak):
    requests = record_requests(nano, monkeypatch)
    check(await speak(nano), requests)


@pytest.mark.parametrize("make_request", [vendors.openai, vendors.cartesia, vendors.elevenlabs])
def test_every_route_reads_markup(nano, monkeypatch, make_request):
    requests = record_requests(nano, monkeypatch)
    check(vendors.post(nano, make_request(TEXT)).content, requests)


def check(audio, requests):
    assert [request.text for request in requests] == ["Hold.", "four ay."]
    silent_samples = np.diff(np.flatnonzero(np.frombuffer(audio, "<i2"))).max()
    assert silent_samples / RATE == pytest.approx(1.5, abs=0.02)


def test_a_word_in_another_script_is_named_unless_it_has_a_pronunciation(nano):
    status, code, message = vendors.refusal(vendors.post(nano, vendors.openai("Tea is чай.")))
    assert (status, code) == (400, "unsupported_text") and "чай" in message
    assert vendors.post(nano, vendors.openai("чай", pronunciations={"чай": "chai"})).status_code == 200
