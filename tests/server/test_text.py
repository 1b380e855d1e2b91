"""Markup, pauses and pronunciations through each protocol's own socket or route."""

import numpy as np
import pytest

from tests.server import vendors
from tests.server.wire import connect

TEXT = '<think>Check.</think>Hold.[2] <break time="1.5s"/> <spell>4A</spell>'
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
async def test_every_socket_reads_markup(fake, speak):
    requests = fake.model.requests
    check(await speak(fake), requests)


@pytest.mark.parametrize("make_request", [vendors.openai, vendors.cartesia, vendors.elevenlabs])
def test_every_route_reads_markup(fake, make_request):
    requests = fake.model.requests
    check(vendors.post(fake, make_request(TEXT)).content, requests)


def check(audio, requests):
    assert [request.text for request in requests] == ["Hold.", "four ay."]
    silent_samples = np.diff(np.flatnonzero(np.frombuffer(audio, "<i2"))).max()
    assert silent_samples / RATE == pytest.approx(1.5, abs=0.02)


def test_a_word_in_another_script_is_named_unless_it_has_a_pronunciation(fake):
    status, code, message = vendors.refusal(vendors.post(fake, vendors.openai("Tea is чай.")))
    assert (status, code) == (400, "unsupported_text") and "чай" in message
    assert vendors.post(fake, vendors.openai("чай", pronunciations={"чай": "chai"})).status_code == 200


@pytest.mark.parametrize(
    ("request_", "is_spelled"),
    [
        (vendors.openai("It is $5."), False),
        (vendors.openai("It is $5.", spell_out=True), True),
        (vendors.openai("It is $5.", normalization_options={"normalize": True}), True),
        (vendors.cartesia("It is $5.", normalization="auto"), True),
        (vendors.cartesia("It is $5.", normalization="off"), False),
        (vendors.cartesia("It is $5.", normalization="auto", language="de"), False),
        (vendors.elevenlabs("It is $5.", apply_text_normalization="on"), True),
        (vendors.elevenlabs("It is $5.", apply_text_normalization="off"), False),
    ],
)
def test_spell_out_and_the_vendors_switches_put_numbers_into_words_on_any_model(capable, request_, is_spelled):
    vendors.post(capable, request_).raise_for_status()
    assert [request.text for request in capable.model.requests] == [
        "It is five dollars." if is_spelled else "It is $5."
    ]


async def test_no_hidden_word_reaches_a_client(fake):
    text = "<think>The secret is 4.</think>It is five. <THINK>Another secret"
    async with connect(fake) as wire, vendors.cartesia_socket(fake) as socket:
        words = [word["text"] for word in (await wire.speak(text)).words]
        await socket.send("a", text, add_timestamps=True)
        await socket.ending("a")
    assert words == socket.words("a") == ["It", "is", "five."]
    reply = vendors.post(fake, vendors.elevenlabs(text, route="/with-timestamps")).json()
    assert "".join(reply["alignment"]["characters"]) == "It is five.".rjust(text.index("five.") + 5).ljust(len(text))
