"""What the page's tests do to it."""

import json

import numpy as np
import pytest

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=300_000)

RATE = 24_000
# A cosine, so that its first sample is not silence.
TONE = (12_000 * np.cos(2 * np.pi * 300 * np.arange(RATE) / RATE)).astype("<i2")


class Script:
    """Stands in for the page's websocket. Each turn gets the next of `replies`: audio frames, then perhaps `done`."""

    def __init__(self, page, *replies, features=(), mute=False):
        self.features = features
        self.mute = mute
        self.sockets = 0
        self.replies = iter(replies)
        self.received = []
        page.route_web_socket("**/v1/tts", self.accept)

    def accept(self, socket):
        self.socket = socket
        self.sockets += 1
        socket.on_message(self.answer)
        self.send(
            "ready", model="script", sample_rate=RATE, voices=["default", "slow"], features=self.features, limits={}
        )

    def send(self, type, **fields):
        self.socket.send(json.dumps({"type": type, **fields}))

    def audio(self, id, data):
        self.socket.send(id.to_bytes(4, "little") + data)

    def answer(self, frame):
        self.received.append(message := json.loads(frame))
        id = message["id"]
        if self.mute:
            return
        if message["type"] == "start":
            self.send("started", id=id, sample_rate=RATE, encoding="pcm_s16le", seed=1)
            for reply in next(self.replies, []):
                self.send("done", id=id, reason="stop") if reply == "done" else self.audio(id, reply)
        elif message["type"] == "flush":
            self.send("flushed", id=id)
        elif message["type"] == "cancel":
            self.audio(id, TONE.tobytes())  # It was already on its way.
            self.send("done", id=id, reason="cancelled")


def visit(page, server):
    page.goto(server.url)
    expect(page.locator("#status")).to_have_text("Ready")


def speak(page, text):
    page.get_by_label("Text to speak").fill(text)
    page.get_by_role("button", name="Speak").click()


def sent_until(page, script, type, count=1):
    while sum(message["type"] == type for message in script.received) < count:
        page.evaluate("0")  # Playwright hands over the socket's messages only while it is being called.
    return [message.get("text", message["type"]) for message in script.received]


def stop_the_clock(page):
    """Timers then fire only in `page.clock.run_for`, so a test must first see that the page has set them."""
    page.clock.install(time=0)
    page.clock.pause_at(3600)
