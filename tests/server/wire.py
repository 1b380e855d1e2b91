"""A bare `/v1/tts` client that checks the protocol's promises on every frame, and handles on a running server."""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass, field

import numpy as np
import websockets

from streamtts.device.vocoder.timings import Timings
from tests.serving import PATIENCE_S

SYNC_ID = 0x5E11
SENTENCE = "Please close the window before you leave. "
LONG_TEXT = SENTENCE * 200
# Enough for nano to get past its opening silence, and fewer than SENTENCE takes.
FIRST_AUDIO_STEPS = 26
# For a server with a real clock: nothing may run out on a slow machine.
PATIENT = dict.fromkeys(["text_wait_s", "queue_s", "turn_idle_s", "stall_s", "drain_s", "frozen_s"], PATIENCE_S)
SOCKET = {"ping_interval": None, "open_timeout": PATIENCE_S, "close_timeout": 0.1, "proxy": None}


@dataclass
class Heard:
    """A turn's frames in order. Audio is given the type "audio"."""

    id: int
    events: list = field(default_factory=list)

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    @property
    def ending(self):
        return self.events[-1] if self.events and self.events[-1]["type"] in ("done", "error") else None

    @property
    def outcome(self):
        return self.ending.get("reason") or self.ending["code"]

    @property
    def audio(self):
        return b"".join(event["data"] for event in self.of("audio"))

    @property
    def samples(self):
        return np.frombuffer(self.audio, "<i2")

    @property
    def seconds(self):
        return len(self.samples) / self.of("started")[0]["sample_rate"]

    @property
    def words(self):
        return [word for event in self.of("words") for word in event["words"]]


class Wire:
    def __init__(self, server, websocket, ready):
        self.server = server
        self.websocket = websocket
        self.ready = ready
        self.turns = {}
        self.rejections = []

    async def send(self, kind, turn, **fields):
        await self.websocket.send(json.dumps({"type": kind, "id": turn.id, **fields}))

    async def start(self, text=None, *, end=True, id=None, **options):
        """Opens a turn and, if given text, sends it and the end."""
        turn = Heard(len(self.turns) if id is None else id)
        self.turns[turn.id] = turn
        await self.send("start", turn, **{"seed": 1} | options)
        if text is not None:
            await self.send("text", turn, text=text)
            if end:
                await self.send("end", turn)
        return turn

    async def speak(self, text, **options):
        return await self.finish(await self.start(text, **options))

    async def finish(self, turn):
        while not turn.ending:
            await self.receive()
        return turn

    async def until(self, kind, turn):
        """Reads until the turn has an event of this type."""
        while not turn.of(kind):
            assert not turn.ending, turn.ending
            await self.receive()

    async def rejection(self):
        while not self.rejections:
            await self.receive()
        return self.rejections.pop(0)

    async def sync(self):
        """Returns once the server has read all that this client has sent, and this client all that was sent before."""
        await self.send("sync", Heard(SYNC_ID))
        while not self.rejections or self.rejections[-1].get("id") != SYNC_ID:
            await self.receive()
        self.rejections.pop()

    async def advance(self, seconds=0):
        """Has a fake server act on all that was sent, moves its clock, and reads all that it has said by then."""
        await self.sync()
        await self.server.advance(seconds)
        await self.sync()

    async def close_code(self):
        with contextlib.suppress(websockets.ConnectionClosed):
            while True:
                await self.receive()
        return self.websocket.close_code

    async def receive(self):
        frame = await self.websocket.recv()
        if isinstance(frame, bytes):
            event = {"type": "audio", "id": int.from_bytes(frame[:4], "little"), "data": frame[4:]}
        else:
            event = json.loads(frame)
        if event["type"] == "rejected":
            self.rejections.append(event)
            return
        turn = self.turns[event["id"]]
        assert not turn.ending, f"{event['type']} came after {turn.ending}"
        assert event["type"] in ("started", "done", "error") or turn.events[0]["type"] == "started"
        turn.events.append(event)


@contextlib.asynccontextmanager
async def connect(server, query="", **options):
    async with websockets.connect(f"{server.ws_url}/v1/tts{query}", **SOCKET | options) as websocket:
        yield Wire(server, websocket, json.loads(await websocket.recv()))


@contextlib.asynccontextmanager
async def connect_deaf(server):
    """A client that reads nothing until its transport's `resume_reading`, and whose kernel takes little for it."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    sock.connect(("127.0.0.1", int(server.url.rpartition(":")[2])))
    async with connect(server, sock=sock) as wire:
        wire.websocket.transport.pause_reading()
        yield wire


def hide_slow_steps(server, monkeypatch):
    """After slow steps the vocoder waits for more frames, which never come if the test is holding them back."""
    policy = server.pipeline.vocoder._policy
    margins = policy.margins
    monkeypatch.setattr(policy, "margins", lambda timings, streams: margins(Timings(), streams))


class Gate:
    """Holds the engine at its next step while shut, so that a test decides the order of things, not the clock."""

    def __init__(self, server, monkeypatch):
        self.steps = 0
        self.is_holding = False
        self._allowed = float("inf")
        self._changed = threading.Condition()
        step = server.pipeline.family.lm.step

        def gated(*arguments):
            with self._changed:
                self.is_holding = self.steps >= self._allowed
                self._changed.wait_for(lambda: self.steps < self._allowed)
                self.steps += 1
            return step(*arguments)

        monkeypatch.setattr(server.pipeline.family.lm, "step", gated)
        hide_slow_steps(server, monkeypatch)

    def allow(self, steps):
        with self._changed:
            self._allowed, self.is_holding = self.steps + steps, False
            self._changed.notify()

    def open(self):
        self.allow(float("inf"))

    def __enter__(self):
        self.allow(0)
        return self

    def __exit__(self, *exception):
        self.open()


def is_voice(reference, voice):
    """A reference that has crossed the link is a copy."""
    return reference.text == voice.text and np.array_equal(reference.frames, voice.frames)


def record_requests(server, monkeypatch):
    """A list that gains each segment's request as the session hands it to the pipeline."""
    requests, speak = [], server.pipeline.speak

    def recording(request):
        requests.append(request)
        return speak(request)

    monkeypatch.setattr(server.pipeline, "speak", recording)
    return requests
