"""A client for each protocol. Each can carry several requests at once, and fails with the SDK's errors."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

import streamtts_client
from streamtts.bench.figures import Outcome
from streamtts.bench.workloads import Target
from streamtts_client import ConnectionLostError, Reference, TTSError
from streamtts_client._endpoint import SOCKET_PATH, Endpoint

TELEPHONE_RATE, VENDOR_RATE = 8000, 24_000
_ELEVENLABS_FORMATS = {
    "mp3": "mp3_44100_128",
    "opus": "opus_48000_64",
    "pcm": "pcm_24000",
    "mulaw": "ulaw_8000",
    "alaw": "alaw_8000",
}


class Speech(NamedTuple):
    """What one request asks for."""

    text: str | AsyncIterator[str]
    voice: str
    seed: int
    reference: Reference | None


class Native:
    def __init__(self, target: Target, client: streamtts_client.Client) -> None:
        self._target, self._client = target, client

    async def speak(self, speech: Speech, outcome: Outcome) -> AsyncGenerator[bytes, None]:
        target = self._target
        telephone: dict[str, Any] = {"encoding": target.format, "sample_rate": TELEPHONE_RATE}
        options = speech._asdict() | ({} if target.format == "pcm" else telephone)
        async with self._client.speak(
            **options, speed=target.speed, paced=target.paced, priority=target.priority
        ) as turn:
            async for audio in turn:
                outcome.sample_rate = turn.sample_rate
                yield audio
            outcome.capped = turn.done is not None and turn.done.reason == "length"


class _CartesiaEvent(msgspec.Struct):
    type: str
    context_id: str | None = None
    data: bytes = b""
    error_code: str = "internal"


class Cartesia:
    def __init__(self, target: Target, socket: ClientConnection) -> None:
        self._target, self._socket = target, socket
        self._contexts: dict[str | None, asyncio.Queue[_CartesiaEvent]] = {}
        self._reader = asyncio.create_task(self._read())

    async def speak(self, speech: Speech, outcome: Outcome) -> AsyncGenerator[bytes, None]:
        if self._reader.done():
            raise ConnectionLostError("connection", "the socket has closed")
        target, id = self._target, secrets.token_hex(8)
        outcome.sample_rate = VENDOR_RATE if target.format == "pcm" else TELEPHONE_RATE
        encoding = "pcm_s16le" if target.format == "pcm" else f"pcm_{target.format}"
        settings = {
            "context_id": id,
            "voice": {"mode": "id", "id": speech.voice},
            "output_format": {"container": "raw", "encoding": encoding, "sample_rate": outcome.sample_rate},
            "generation_config": {"speed": target.speed},
            "add_timestamps": target.live,
            "seed": speech.seed,
            "priority": target.priority,
        }
        events = self._contexts[id] = asyncio.Queue()
        writer = asyncio.create_task(self._write(settings, speech))
        try:
            while (event := await events.get()).type != "done":
                if event.type == "error":
                    raise TTSError.from_code(event.error_code, "")
                if event.type == "chunk":
                    yield event.data
        except asyncio.CancelledError:
            writer.cancel()
            with contextlib.suppress(ConnectionClosed):
                await self._socket.send(msgspec.json.encode({"context_id": id, "cancel": True}), text=True)
            raise
        finally:
            writer.cancel()
            del self._contexts[id]

    async def _write(self, settings: dict[str, Any], speech: Speech) -> None:
        first = {"reference": speech.reference}

        async def send(text: str, more: bool) -> None:
            message = msgspec.json.encode(settings | first | {"transcript": text, "continue": more})
            first.clear()
            await self._socket.send(message, text=True)

        with contextlib.suppress(ConnectionClosed):  # the reader reports it
            if isinstance(speech.text, str):
                return await send(speech.text, False)
            async for word in speech.text:
                await send(word, True)
            await send("", False)

    async def _read(self) -> None:
        decode = msgspec.json.Decoder(_CartesiaEvent).decode
        with contextlib.suppress(ConnectionClosed):
            while True:
                event = decode(await self._socket.recv(decode=False))
                if events := self._contexts.get(event.context_id):
                    events.put_nowait(event)
        for events in self._contexts.values():
            events.put_nowait(_CartesiaEvent("error", error_code="connection"))


class Http:
    """OpenAI's route or ElevenLabs', over connections that are kept open."""

    def __init__(self, target: Target, endpoint: Endpoint, session: aiohttp.ClientSession) -> None:
        self._target, self._endpoint, self._session = target, endpoint, session

    async def speak(self, speech: Speech, outcome: Outcome) -> AsyncGenerator[bytes, None]:
        outcome.sample_rate = TELEPHONE_RATE if self._target.format in ("mulaw", "alaw") else VENDOR_RATE
        endpoint, (path, fields) = self._endpoint, self._request(speech)
        url = f"{'https' if endpoint.ssl else 'http'}://{endpoint.host}{endpoint.prefix}{path}"
        body, headers = msgspec.json.encode(fields), endpoint.headers | {"Content-Type": "application/json"}
        try:
            async with self._session.post(url, data=body, headers=headers, ssl=endpoint.ssl or True) as reply:
                if reply.status != 200:
                    raise TTSError.from_response(reply.status, await reply.read())
                async for audio in reply.content.iter_any():
                    yield audio
        except aiohttp.ClientError:
            # Not "connection", which would end this client: the next request opens another.
            raise TTSError.from_code("broken", "") from None

    def _request(self, speech: Speech) -> tuple[str, dict[str, Any]]:
        target, fields = self._target, {"seed": speech.seed, "priority": self._target.priority}
        if target.protocol == "openai":
            voice = {"voice": speech.voice, "reference": speech.reference, "speed": target.speed}
            return "/v1/audio/speech", {"input": speech.text, "response_format": target.format, **voice, **fields}
        path = f"/v1/text-to-speech/{quote(speech.voice)}/stream?output_format={_ELEVENLABS_FORMATS[target.format]}"
        return path, {"text": speech.text, "voice_settings": {"speed": target.speed}, **fields}


Client = Native | Cartesia | Http


async def open_client(target: Target, stack: contextlib.AsyncExitStack) -> Client:
    if target.protocol == "native":
        return Native(target, await stack.enter_async_context(streamtts_client.connect(target.url)))
    endpoint = Endpoint(target.url, None)
    if target.protocol != "cartesia":
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())
        return Http(target, endpoint, await stack.enter_async_context(session))
    url = endpoint.socket_url.removesuffix(SOCKET_PATH) + "/tts/websocket"
    opening = connect(url, additional_headers=endpoint.headers, ssl=endpoint.ssl, max_size=None, compression=None)
    try:
        return Cartesia(target, await stack.enter_async_context(opening))
    except (OSError, WebSocketException) as error:
        raise ConnectionLostError("connection", f"cannot open {url}: {error}") from None
