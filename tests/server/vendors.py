"""Requests in other vendors' protocols, and bare clients for their sockets."""

import base64
import contextlib
import json
from urllib.parse import urlencode

import httpx
import websockets

from tests.server.wire import SOCKET
from tests.serving import PATIENCE_S

RAW = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24000}
VOICE = {"mode": "id", "id": "f786b574-daa5-4673-aa0c-cbe3e8534c02"}


def http(server, client=httpx.Client):
    # Loading the trusted certificates would take longer than the request.
    return client(base_url=server.url, timeout=PATIENCE_S, trust_env=False, verify=False)


def get(server, path, **options):
    with http(server) as client:
        return client.get(path, **options)


def openai(text="Hello.", **fields):
    """A path and a body."""
    body = {"model": "tts-1", "input": text, "voice": "alloy", "response_format": "pcm", "seed": 1}
    return "/v1/audio/speech", body | fields


def cartesia(text="Hello.", **fields):
    body = {"model_id": "sonic-3", "transcript": text, "voice": VOICE, "output_format": RAW, "seed": 1}
    return "/tts/bytes", body | fields


def elevenlabs(text="Hello.", voice="hpp4J3VqNfWAUOO0d1Us", route="/stream", output_format="pcm_24000", **fields):
    body = {"model_id": "eleven_flash_v2_5", "text": text, "seed": 1}
    voice = voice["id"] if isinstance(voice, dict) else voice
    return f"/v1/text-to-speech/{voice}{route}?output_format={output_format}", body | fields


def post(server, request):
    with http(server) as client:
        return client.post(request[0], json=request[1])


@contextlib.contextmanager
def stream(server, request):
    with http(server) as client, client.stream("POST", request[0], json=request[1]) as response:
        yield response


def refusal(response):
    """The status, code and message of an error in OpenAI's shape."""
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status_code, error["code"], error["message"]


class CartesiaSocket:
    def __init__(self, websocket):
        self.websocket = websocket
        self.received = []

    async def send(self, context_id, text="", more=False, **fields):
        body = cartesia(text, context_id=context_id, **{"continue": more} | fields)[1]
        await self.websocket.send(json.dumps(body))

    async def cancel(self, context_id):
        await self.websocket.send(json.dumps({"context_id": context_id, "cancel": True}))

    async def until(self, context_id, *kinds):
        """Returns the context's next message of one of these types."""
        while True:
            message = json.loads(await self.websocket.recv())
            assert message["done"] is (message["type"] == "done")
            self.received.append(message)
            if message["context_id"] == context_id and message["type"] in kinds:
                return message

    async def ending(self, context_id):
        return await self.until(context_id, "done", "error")

    async def sync(self):
        """Returns once the server has handled everything sent so far."""
        await self.send("sync", output_format=None)
        await self.until("sync", "error")

    def of(self, context_id, *kinds):
        return [m for m in self.received if m["context_id"] == context_id and (not kinds or m["type"] in kinds)]

    def audio(self, context_id):
        return b"".join(base64.b64decode(chunk["data"]) for chunk in self.of(context_id, "chunk"))

    def words(self, context_id):
        return [word for times in self.of(context_id, "timestamps") for word in times["word_timestamps"]["words"]]


class ElevenLabsSocket:
    def __init__(self, websocket):
        self.websocket = websocket
        self.received = []

    async def send(self, **fields):
        await self.websocket.send(json.dumps(fields))

    async def until(self, context_id, field):
        """Returns the context's next message in which this field is set."""
        while True:
            self.received.append(message := json.loads(await self.websocket.recv()))
            if message["contextId"] == context_id and message.get(field):
                return message

    async def close_code(self):
        with contextlib.suppress(websockets.ConnectionClosed):
            await self.until(None, "no such field")
        return self.websocket.close_code

    def of(self, context_id, field=None):
        return [m for m in self.received if m["contextId"] == context_id and (not field or m.get(field))]

    def audio(self, context_id):
        return b"".join(base64.b64decode(message["audio"]) for message in self.of(context_id, "audio"))

    def characters(self, context_id):
        return "".join("".join(message["alignment"]["chars"]) for message in self.of(context_id, "alignment"))


@contextlib.asynccontextmanager
async def cartesia_socket(server, **options):
    async with websockets.connect(f"{server.ws_url}/tts/websocket", **SOCKET | options) as websocket:
        yield CartesiaSocket(websocket)


@contextlib.asynccontextmanager
async def elevenlabs_socket(server, route="multi-stream-input", voice="default", user_agent="tests", **query):
    query = urlencode({"output_format": "pcm_16000", "seed": 1} | query)
    url = f"{server.ws_url}/v1/text-to-speech/{voice}/{route}?{query}"
    async with websockets.connect(url, user_agent_header=user_agent, **SOCKET) as websocket:
        yield ElevenLabsSocket(websocket)
