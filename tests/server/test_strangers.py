"""What a connection can take of the server before it has shown a key."""

import asyncio
import contextlib
import json
import socket
import tracemalloc

import httpx
import pytest
import trustme
from websockets.frames import Frame, Opcode

from streamtts.server.transport import webserver
from streamtts.server.transport.acceptor import HEAD_S, NEW_S
from streamtts.server.transport.http import MAX_HEAD_BYTES
from tests.fake import fake_server
from tests.server.vendors import elevenlabs_socket, openai
from tests.server.wire import connect
from tests.serving import PATIENCE_S, eventually

MB = 1 << 20
HEAD = b"GET /health HTTP/1.1\r\nhost: localhost\r\n"
CHUNKED = b"POST /v1/audio/speech HTTP/1.1\r\nhost: localhost\r\nx-api-key: key\r\ntransfer-encoding: chunked\r\n\r\n"


@pytest.fixture
def locked():
    with fake_server(api_keys=["key"]) as server:
        yield server


def dial(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), PATIENCE_S)


def rest_of(connection):
    """All that the server sends before it closes."""
    received = b""
    with contextlib.suppress(ConnectionError):
        while data := connection.recv(MB):
            received += data
    return received


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (b"GET /", b"a"),
        (HEAD + b"cookie: ", b"a"),
        (HEAD, b"a: b\r\n"),
        (b"", b"\r\n"),
        (CHUNKED + b"0\r\n", b"a: b\r\n"),
        (CHUNKED + b"1;", b"a"),
        (b"", HEAD + b"\r\n"),
    ],
    ids=["path", "value", "headers", "blank lines", "trailers", "chunk extension", "pipelined"],
)
def test_an_endless_head_is_cut_off_at_little_cost(locked, start, repeated):
    block = repeated * (MB // len(repeated))
    tracemalloc.start()
    try:
        with dial(locked) as connection, pytest.raises(ConnectionError):
            connection.sendall(start)
            for _ in range(64):
                connection.sendall(block)
        assert tracemalloc.get_traced_memory()[1] < 8 * MB
    finally:
        tracemalloc.stop()


def test_a_head_just_within_the_limit_is_served_and_one_past_it_is_refused_by_name(locked):
    def head(size):
        return (HEAD + b"connection: close\r\ncookie: ").ljust(size - 4, b"a") + b"\r\n\r\n"

    with dial(locked) as within, dial(locked) as past:
        within.sendall(head(MAX_HEAD_BYTES))
        past.sendall(head(MAX_HEAD_BYTES + 1)[:-1])
        assert rest_of(within).startswith(b"HTTP/1.1 200")
        status, _, body = rest_of(past).partition(b"\r\n\r\n")
    assert status.startswith(b"HTTP/1.1 431") and json.loads(body)["error"]["code"] == "too_large"


async def test_a_head_has_ten_seconds_however_it_trickles_while_an_idle_connection_is_kept_for_two_minutes(locked):
    def ask(connection, request):
        connection.sendall(request)
        received = b""
        while not received.endswith(b"}"):
            received += connection.recv(MB) or pytest.fail("the connection was closed")

    with dial(locked) as silent, dial(locked) as trickling, dial(locked) as refused, dial(locked) as pooled:
        ask(refused, b"POST /v1/audio/speech HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n")
        for _ in range(2):
            trickling.sendall(b"G")
            refused.sendall(b" ")
            ask(pooled, HEAD + b"\r\n")  # so the server has read the others too
            await locked.advance(HEAD_S * 0.6)
        assert [rest_of(connection)[:4] for connection in (silent, refused)] == [b"", b""]
        rest_of(trickling)
        await locked.advance(115)
        ask(pooled, HEAD + b"\r\n")


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
async def test_silent_connections_make_room_for_probes_and_never_cost_a_client_its_socket(monkeypatch, tmp_path, tls):
    monkeypatch.setattr(webserver, "max_connections", lambda sockets: 20)
    authority, pem = trustme.CA(), tmp_path / "cert.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.configure_trust(trusting := httpx.create_ssl_context(verify=False))
    with fake_server(api_keys=["key"], tls_cert=pem if tls else None) as server, contextlib.ExitStack() as held:
        server.release_clock()
        async with connect(server, "?api_key=key", ssl=trusting if tls else None) as wire:
            silent = [held.enter_context(dial(server)) for _ in range(100)]
            assert httpx.get(f"{server.url}/health", verify=False, timeout=HEAD_S / 2).status_code == 200
            assert rest_of(silent[0]) == b""
            assert (await wire.speak("Hello.")).outcome == "stop"


async def test_bodies_that_trickle_in_make_room_too(monkeypatch):
    monkeypatch.setattr(webserver, "max_connections", lambda sockets: 20)
    with fake_server(api_keys=["key"]) as server, contextlib.ExitStack() as held:
        server.release_clock(skip_s=NEW_S)
        for _ in range(40):
            held.enter_context(dial(server)).sendall(CHUNKED)
        assert httpx.get(f"{server.url}/health", timeout=HEAD_S / 2).status_code == 200


async def test_sockets_that_have_sent_no_key_take_nothing_of_the_clients_budget():
    limits = {"total_input_bytes": 3 * MB, "text_chars": 1000, "upload_bytes": MB, "message_bytes": MB}
    with fake_server(api_keys=["key"], limits=limits) as server:
        async with contextlib.AsyncExitStack() as held:
            *strangers, greedy = [await held.enter_async_context(elevenlabs_socket(server)) for _ in range(13)]
            for stranger in strangers:
                stranger.websocket.transport.write(Frame(Opcode.TEXT, bytes(MB // 4)).serialize(mask=True)[:-1])
            greedy.websocket.transport.write(Frame(Opcode.TEXT, bytes(MB)).serialize(mask=True)[:-1])
            assert await greedy.close_code() in (1013, 1006)
            await eventually(lambda: not any(x.websocket.transport.get_write_buffer_size() for x in strangers))
            path, body = openai(padding="x" * (MB - 1000))
            reply = await asyncio.to_thread(httpx.post, server.url + path, json=body, headers={"x-api-key": "key"})
            assert reply.status_code == 200
