import logging
import re

import pytest

import streamtts_client
from tests.server.vendors import http, openai
from tests.server.wire import connect
from tests.serving import eventually

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"x-request-id": "call-7", "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}, "call-7"),
        ({"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}, TRACE),
        ({"x-request-id": "7 outcome=forged"}, "[0-9a-f]{16}"),
        ({"x-request-id": "7" * 129, "traceparent": f"00-{'0' * 32}-00f067aa0ba902b7-01"}, "[0-9a-f]{16}"),
    ],
)
async def test_a_reply_and_its_line_of_the_log_carry_the_callers_id_if_it_is_well_formed(
    fake, caplog, headers, expected
):
    caplog.set_level(logging.INFO, "streamtts.turns")
    path, body = openai()
    with http(fake) as client:
        request_id = client.post(path, json=body, headers=headers).headers["x-request-id"]
        assert re.fullmatch(expected, client.get("/nowhere", headers=headers).headers["x-request-id"])
    assert re.fullmatch(expected, request_id)
    await eventually(lambda: re.search(rf" queue_ms=\d+ device=0 request_id={request_id}$", caplog.text, re.MULTILINE))


async def test_each_turn_of_a_socket_has_an_id_of_its_own(fake):
    async with connect(fake, additional_headers={"x-request-id": "call"}) as wire:
        turns = [await wire.speak("Hi.") for _ in range(2)]
        assert wire.websocket.response.headers["x-request-id"] == "call"
    assert [turn.of("started")[0]["request_id"] for turn in turns] == ["call", "call-2"]
    async with streamtts_client.connect(fake.ws_url) as tts, tts.speak("Hi.") as turn:
        await turn.read()
    assert len(turn.request_id) == 16
