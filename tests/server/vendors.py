"""Requests in OpenAI's and Cartesia's protocols, and a bare client for Cartesia's socket."""

import base64
import contextlib
import json

import httpx
import websockets

from tests.serving import PATIENCE_S

RAW = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24000}
VOICE = {"mode": "id", "id": "f786b574-daa5-4673-aa0c-cbe3e8534c02"}


def http(server):
    return httpx.Client(base_url=server.url, timeout=PATIENCE_S, trust_env=False)


def openai(text="Hello.", **fields):
    """A path and a body."""
    body = {"model": "tts-1", "input": text, "voice": "alloy", "response_format": "pcm", "seed": 1}
    return "/v1/audio/speech", body | fields


def cartesia(text="Hello.", **fields):
    body = {"model_id": "sonic-3", "transcript": text, "voice": VOICE, "output_format": RAW, "seed": 1}
    return "/tts/bytes", body | fields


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


@contextlib.asynccontextmanager
async def cartesia_socket(server, **options):
    options = {"ping_interval": None, "open_timeout": PATIENCE_S, "close_timeout": 0.1, "proxy": None} | options
    async with websockets.connect(f"{server.ws_url}/tts/websocket", **options) as websocket:
        yield CartesiaSocket(websocket)
