"""Seeded nonsense in other vendors' protocols: every request is answered, and the server is left clean."""

import json
import logging
import random

import pytest

from tests.recordings import mangle
from tests.server.vendors import RAW, cartesia, cartesia_socket, elevenlabs, elevenlabs_socket, http, openai, refusal

ODD_VALUES = [
    *[None, True, False, 0, -1, 1, 0.5, 2, 8000, 47999, 2**63, 10**30, 1e-320, 1e308, float("nan"), float("inf")],
    *["", " ", "\0", "\ud800", "../x", "slow", "sse", "wav", "mp3", "opus", "raw", "pcm_alaw", "<spell", "<|tts|>"],
    *[[], {}, [[1]], {"id": None}, {"id": "fast"}, {"speed": 0.5}, {"audio": "!"}, {"audio": ""}],
]
FIELDS = [
    *["voice", "seed", "temperature", "top_k", "top_p", "reference", "speed", "instructions", "response_format"],
    *["stream_format", "output_format", "generation_config", "max_buffer_delay_ms", "add_timestamps", "input"],
    *["transcript", "continue", "flush", "cancel", "text", "voice_settings", "close_context", "language", "volume"],
    *["stream", "ref_audio", "references", "pronunciations", "language_code"],
]
# Mostly nothing to say, which keeps the run short.
TEXTS = ["Hi. ", "<break />", "<", *["好", "...", "👍 ", "**", " "] * 12]
DEEP = b'{"x":' + b"[" * 100_000


def odd_request(rng, protocol, **fields):
    path, body = protocol(rng.choice(TEXTS), **fields)
    if rng.random() < 0.3:
        body["output_format"] = RAW | {rng.choice([*RAW, "bit_rate"]): rng.choice(ODD_VALUES)}
    body |= {field: rng.choice(ODD_VALUES) for field in rng.sample(FIELDS, rng.randrange(3))}
    data = json.dumps(body).encode()
    return path, rng.choices([data, mangle(data, rng), DEEP], [30, 6, 1])[0]


@pytest.fixture(autouse=True)
def no_logged_errors(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


@pytest.mark.parametrize("protocol", [openai, cartesia, elevenlabs])
def test_every_http_request_gets_audio_or_a_400(fake, protocol):
    rng, statuses = random.Random(0), set()
    with http(fake) as client:
        for _ in range(250):
            path, data = odd_request(rng, protocol)
            response = client.post(path, content=data)
            assert response.content if response.status_code == 200 else refusal(response)[0] == 400, data[:500]
            statuses.add(response.status_code)
    assert statuses == {200, 400}


@pytest.mark.parametrize("seed", range(3))
async def test_a_socket_survives_any_messages_and_then_speaks(fake, seed):
    rng = random.Random(seed)
    async with cartesia_socket(fake) as socket:
        for _ in range(300):
            context_id = rng.choice([*"abcdef" * 9, *ODD_VALUES[:20], "x" * 300])
            _, data = odd_request(rng, cartesia, context_id=context_id, **{"continue": rng.random() < 0.7})
            await socket.websocket.send(data if rng.random() < 0.05 else data.decode(errors="replace"))
            if rng.random() < 0.1:
                await socket.sync()
        for context_id in "abcdef":
            await socket.cancel(context_id)
        await socket.sync()
        await socket.send("a", "Hello.")
        assert (await socket.ending("a"))["type"] == "done"
    assert {message["status_code"] for message in socket.received} == {200, 206, 400}


@pytest.mark.parametrize("seed", range(2))
async def test_an_elevenlabs_socket_survives_any_messages_and_ends_every_context(fake, seed):
    rng = random.Random(seed)
    async with elevenlabs_socket(fake, output_format="mp3_22050_32") as socket:
        for _ in range(300):
            marks = {"flush": rng.random() < 0.3, "close_context": rng.random() < 0.3}
            _, data = odd_request(rng, elevenlabs, context_id=rng.choice([*"abcdef" * 9, *ODD_VALUES[:20]]), **marks)
            await socket.websocket.send(data.decode(errors="replace"))
        await socket.send(context_id="last", text="Hello.", flush=True, close_socket=True)
        assert await socket.close_code() == 1000
    assert socket.characters("last") == "Hello. "
    assert {message.get("error") for message in socket.received} >= {None, "invalid_request"}
    assert not any(message.get("error") == "internal" for message in socket.received)
