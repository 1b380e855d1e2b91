"""Named keys, access tokens, and a key sent in a socket's first message."""

import contextlib
import time

import pytest
import websockets

from streamtts.config import ApiKey
from streamtts.link.errors import SpeechError
from streamtts.server.keys import Caller, identify, issue_token
from streamtts.server.protocols.elevenlabs import keyless
from tests.fake import NANO_LIKE, fake_server
from tests.server.vendors import cartesia, cartesia_socket, elevenlabs, elevenlabs_socket, http, openai, refusal
from tests.server.wire import connect
from tests.serving import eventually

KEYS = [
    "plain",
    {"name": "studio", "key": "boss", "manage": True},
    {"name": "agent", "key": "worker"},
    {"name": "trial", "key": "guest", "turns": 1},
]


@pytest.fixture(scope="module")
def locked():
    with fake_server(info=NANO_LIKE, api_keys=KEYS, limits={"turns": 4}) as server:
        yield server


def ask(server, secret, method, path, body=None):
    with http(server) as client:
        return client.request(method, path, json=body, headers={"authorization": f"Bearer {secret}"})


def token_of(server, key, **fields):
    return ask(server, key, "POST", "/access-token", fields).json()["token"]


def test_only_a_plain_key_or_one_with_manage_adds_and_deletes_voices(locked):
    allowed = {"plain": True, "boss": True, "worker": False, token_of(locked, "boss"): False}
    for secret, manages in allowed.items():
        assert ask(locked, secret, "GET", "/v1/audio/voices").status_code == 200
        # The model cannot clone, so one who may try is refused for another reason.
        assert ask(locked, secret, "POST", "/v1/audio/voices").status_code == (400 if manages else 403)
        assert ask(locked, secret, "DELETE", "/v1/audio/voices/desk").status_code == (404 if manages else 403)


async def test_a_token_speaks_on_every_protocol_and_counts_as_its_key(locked):
    token = token_of(locked, "worker", grants={"tts": True})
    for path, body in (openai("👍"), cartesia("👍"), elevenlabs("👍")):
        assert ask(locked, token, "POST", path, body).status_code == 200
    async with connect(locked, f"?access_token={token}") as wire:
        assert (await wire.speak("👍")).outcome == "stop"
        assert (await wire.speak("👍", speed=9)).outcome == "invalid_request"
    async with cartesia_socket(locked, additional_headers={"x-api-key": token}) as socket:
        await socket.send("a", "👍")
        assert (await socket.ending("a"))["type"] == "done"
    async with elevenlabs_socket(locked, "stream-input") as socket:
        await socket.send(text="", authorization=f"Bearer {token}")
        assert await socket.close_code() == 1000
    counted = 'streamtts_key_turns_total{{key="agent",outcome="{}"}} {}.0'.format
    expected = {counted("stop", 6), counted("invalid_request", 1)}
    await eventually(lambda: expected <= set(ask(locked, "plain", "GET", "/metrics").text.splitlines()))


async def test_a_key_and_its_tokens_share_its_turns_on_every_protocol_and_other_keys_are_spared(locked):
    token = token_of(locked, "guest")
    async with connect(locked, "?api_key=guest") as capped, connect(locked, "?api_key=boss") as other:
        with locked.model.gate():
            first = await capped.start("Hi.")
            await eventually(lambda: locked.seats.taken)
            for path, body in (openai(), cartesia(), elevenlabs()):
                status, _, message = refusal(ask(locked, token, "POST", path, body))
                assert status == 503 and "`turns` in api_keys" in message
            spared = await other.start("Hi.")
            await eventually(lambda: locked.seats.taken == 2)
        assert [(await capped.finish(first)).outcome, (await other.finish(spared)).outcome] == ["stop", "stop"]


def test_a_token_gets_neither_another_token_nor_the_metrics(locked):
    token = token_of(locked, "plain")
    assert refusal(ask(locked, token, "POST", "/access-token"))[:2] == (403, "forbidden")
    assert refusal(ask(locked, token, "GET", "/metrics"))[:2] == (403, "forbidden")


def test_a_token_lasts_as_long_as_asked_up_to_an_hour_and_is_for_speaking(locked):
    assert ask(locked, token_of(locked, "plain", expires_in=0), "GET", "/voices").status_code == 401
    assert ask(locked, token_of(locked, "plain", expires_in=3600), "GET", "/voices").status_code == 200
    for name, value in [("expires_in", 3601), ("grants", {"stt": True}), ("grants", {"tts": False})]:
        assert name in refusal(ask(locked, "plain", "POST", "/access-token", {name: value}))[2]


def test_a_server_with_no_keys_gives_a_token_too(fake):
    assert ask(fake, token_of(fake, "unused"), "GET", "/voices").status_code == 200


def test_a_token_needs_nothing_but_its_key_and_dies_with_it_with_time_or_with_any_change(monkeypatch):
    key, other = ApiKey(name="a", key="one"), ApiKey(name="b", key="two")
    token = issue_token(key, 60)
    assert identify([other, key], [token]) == Caller(key, pytest.approx(time.time() + 60, abs=30))
    changed = [token[:at] + ("1" if token[at] == "9" else "9") + token[at + 1 :] for at in range(len(token))]
    for keys, secrets in [([other], [token]), ([key], [*changed, token + "0", token[:-1], "é\ud800"])]:
        with pytest.raises(SpeechError):
            identify(keys, secrets)
    later_s = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later_s)
    with pytest.raises(SpeechError, match="expired"):
        identify([key], [token])


@pytest.mark.parametrize("route", ["stream-input", "multi-stream-input"])
@pytest.mark.parametrize("field", ["xi_api_key", "xi-api-key", "no_key"])
@pytest.mark.parametrize("key", ["boss", "wrong", 5])
async def test_an_elevenlabs_socket_speaks_only_if_its_first_message_has_a_key(locked, route, field, key):
    async with elevenlabs_socket(locked, route) as socket:
        await socket.send(text="👍", flush=True, **{field: key})
        with contextlib.suppress(websockets.ConnectionClosed):
            await socket.send(text="", close_socket=True, xi_api_key="boss")
        outcome = await socket.close_code(), bool(socket.audio(None)), [m["error"] for m in socket.of(None, "error")]
    is_right = key == "boss" and field != "no_key"
    assert outcome == ((1000, True, []) if is_right else (1008, False, ["unauthorized"]))


async def test_sockets_that_send_no_key_are_few_and_short_lived_and_cannot_shut_out_a_newer_one(monkeypatch):
    monkeypatch.setattr(keyless, "MAX_WAITING", 2)
    with fake_server(api_keys=["key"], limits={"sockets": 1}) as server:
        async with elevenlabs_socket(server) as oldest, elevenlabs_socket(server) as silent:
            async with elevenlabs_socket(server, "stream-input") as client:
                assert await oldest.close_code() == 1008
                await client.send(text="", xi_api_key="key")
                assert await client.close_code() == 1000
            await server.advance(keyless.KEY_WAIT_S)
            assert await silent.close_code() == 1008


async def test_a_socket_starts_turns_until_an_hour_after_its_token_expires(locked, monkeypatch):
    now_s = time.time()
    async with connect(locked, f"?access_token={token_of(locked, 'worker', expires_in=60)}") as wire:
        monkeypatch.setattr(time, "time", lambda: now_s + 3600)
        last = await wire.start("Hello", end=False)
        await wire.until("started", last)
        monkeypatch.setattr(time, "time", lambda: now_s + 7200)
        assert (await wire.speak("Hello.")).outcome == "unauthorized"
        await wire.send("end", last)
        assert (await wire.finish(last)).outcome == "stop"


def test_a_key_without_manage_sees_the_totals_and_its_own_use_but_no_other_keys(locked):
    for secret in ("boss", "worker"):
        assert ask(locked, secret, "POST", *openai()).status_code == 200
    own, everyone = (ask(locked, secret, "GET", "/metrics").text for secret in ("worker", "boss"))
    assert "streamtts_turns_total{" in own and 'key="agent"' in own and "studio" not in own
    assert 'key="agent"' in everyone and 'key="studio"' in everyone
