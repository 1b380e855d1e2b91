"""A websocket server whose every message a test dictates, for what a real one does only by chance or by fault."""

import contextlib
import json

from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

RATE = 8000


class Peer:
    def __init__(self, socket):
        self.socket = socket

    async def send(self, type, **fields):
        await self.socket.send(json.dumps({"type": type, **fields}))

    async def until(self, type):
        """The client's messages up to and including the next of this type."""
        seen = [json.loads(await self.socket.recv())]
        while seen[-1]["type"] != type:
            seen.append(json.loads(await self.socket.recv()))
        return seen

    async def start(self):
        """Accepts the next turn and returns its id."""
        id = (await self.until("start"))[-1]["id"]
        await self.send("started", id=id, sample_rate=RATE, encoding="pcm_s16le", seed=1)
        return id

    async def audio(self, id, data):
        await self.socket.send(id.to_bytes(4, "little") + data)

    async def done(self, id, reason="stop"):
        await self.send("done", id=id, reason=reason, audio_seconds=0, engine_seconds=0)


@contextlib.asynccontextmanager
async def scripted(script, max_message_bytes=2**20, **options):
    """Yields the URL of a server that runs `script(peer)` on each connection."""

    async def handle(socket):
        peer = Peer(socket)
        limits = {"message_bytes": max_message_bytes}
        with contextlib.suppress(ConnectionClosed):
            await peer.send("ready", model="script", sample_rate=RATE, voices=["default"], features=[], limits=limits)
            await script(peer)
            await socket.wait_closed()

    async with serve(handle, "127.0.0.1", 0, max_size=max_message_bytes, **options) as server:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
