"""Ways in which one client might harm the others. `soak.py` runs each beside a well-behaved caller."""

import asyncio
import contextlib
import json
import sys
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import websockets
from websockets.frames import Frame, Opcode

from streamtts.bench.workloads import cut_clip, noisy_tone

MB = 1 << 20
KEY = "abuser"
HOLD_S = 3


class Abuser:
    def __init__(self, url: str, held: contextlib.AsyncExitStack) -> None:
        self._url, self._held = urlsplit(url), held

    async def send(self, *blocks: bytes) -> None:
        """On a new connection, which stays open and is never read."""
        _, writer = await asyncio.open_connection(self._url.hostname, self._url.port)
        self._held.callback(writer.transport.abort)
        writer.transport.pause_reading()  # type: ignore[attr-defined]
        with contextlib.suppress(ConnectionError):
            for block in blocks:
                writer.write(block)
                await writer.drain()

    async def post(self, path: str, body: bytes, kind: str = "application/json") -> None:
        head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {KEY}\r\ncontent-type: {kind}\r\n"
        await self.send(f"{head}content-length: {len(body)}\r\n\r\n".encode(), body)

    async def socket(self, path: str = f"/v1/tts?api_key={KEY}") -> websockets.ClientConnection:
        socket = await websockets.connect(
            f"ws://{self._url.netloc}{path}", proxy=None, compression=None, max_queue=None
        )
        self._held.callback(socket.transport.abort)
        return socket


def frames(*messages: object) -> bytes:
    return b"".join(Frame(Opcode.TEXT, json.dumps(each).encode()).serialize(mask=True) for each in messages)


async def endless_headers(abuser: Abuser) -> None:
    for start in (b"cookie: ", b"a: b\r\n" * MB):
        await abuser.send(b"GET /health HTTP/1.1\r\n" + start, *[b"a" * MB] * 200)


async def silent_connections(abuser: Abuser) -> None:
    for _ in range(1100):
        await abuser.send()


async def sockets_with_no_key(abuser: Abuser) -> None:
    unfinished = Frame(Opcode.TEXT, bytes(16 * MB)).serialize(mask=True)[:-1]
    for _ in range(40):
        (await abuser.socket("/v1/text-to-speech/default/stream-input")).transport.write(unfinished)


async def idle_turns(abuser: Abuser) -> None:
    for _ in range(8):
        (await abuser.socket()).transport.write(frames(*({"type": "start", "id": id} for id in range(512))))


async def large_last_messages(abuser: Abuser) -> None:
    message = Frame(Opcode.TEXT, b'{"type": "none"}'.ljust(15 * MB)).serialize(mask=True)
    for _ in range(30):
        socket = await abuser.socket()
        socket.transport.write(message)
        await socket.recv(), await socket.recv()


async def tiny_messages(abuser: Abuser) -> None:
    opening = frames({"type": "start", "id": 1}, {"type": "text", "id": 1, "text": "<think>"})
    (await abuser.socket()).transport.write(opening + frames({"type": "text", "id": 1, "text": "ŉ"}) * 400_000)


async def countless_values(abuser: Abuser) -> None:
    await abuser.post("/v1/audio/speech", b'{"input": "Hi.", "language": [' + b"[]," * (10 * MB) + b"[]]}")


async def unread_file(abuser: Abuser) -> None:
    text = "[pause:30s] Hi. " * 8
    await abuser.post(
        "/v1/audio/speech", json.dumps({"input": text, "stream": False, "response_format": "pcm"}).encode()
    )


async def invalid_starts(abuser: Abuser) -> None:
    (await abuser.socket()).transport.write(frames({"type": "start", "id": 1, "speed": 99}) * 100_000)


async def abandoned_uploads(abuser: Abuser) -> None:
    parts = b'--b\r\ncontent-disposition: form-data; name="name"\r\n\r\na\r\n--b\r\n'
    parts += b'content-disposition: form-data; name="audio"; filename="a"\r\n\r\n%s\r\n--b--\r\n'
    for _ in range(16):
        async with contextlib.AsyncExitStack() as held:
            body = parts % cut_clip(noisy_tone(), 20)
            await Abuser(abuser._url.geturl(), held).post("/v1/audio/voices", body, "multipart/form-data; boundary=b")


ABUSES: list[Callable[[Abuser], Awaitable[None]]] = [
    endless_headers,
    silent_connections,
    sockets_with_no_key,
    idle_turns,
    large_last_messages,
    tiny_messages,
    countless_values,
    unread_file,
    invalid_starts,
    abandoned_uploads,
]


async def main(url: str, name: str) -> None:
    async with contextlib.AsyncExitStack() as held:
        print("beginning", flush=True)
        await next(abuse for abuse in ABUSES if abuse.__name__ == name)(Abuser(url, held))
        await asyncio.sleep(HOLD_S)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
