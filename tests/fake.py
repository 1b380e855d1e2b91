"""A server whose model is a fake. The sockets, sessions, link, admission and metrics are all the real ones.

It starts in milliseconds, needs no torch, and its clock moves only when a test says `await server.advance(seconds)`.
"""

import asyncio
import contextlib
import math
import tempfile
import threading
import zlib
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from streamtts.config import load_config
from streamtts.device.host import Device
from streamtts.link.calls import Job
from streamtts.link.errors import SpeechError
from streamtts.link.messages import Failed
from streamtts.link.speech import Audio, Ending, ModelInfo, Sampled, Stats, VoicePrompt
from streamtts.server.transport.listener import listen
from tests.clock import StoppedLoop
from tests.serving import PATIENCE_S, Server, plain, serve_device

RATE, FRAME_SAMPLES, CHUNK_FRAMES = 24000, 480, 10
SECONDS_PER_CHAR, LEVEL = 0.06, 0.25
# While its text is growing, a segment speaks this much for each word that it has.
SECONDS_PER_LIVE_WORD = 0.08
CONTEXT_FRAMES = 4096
INFO = ModelInfo(
    name="fake",
    sample_rate=RATE,
    features=frozenset({"reference", "description", "logprobs"}),
    max_segment_chars=200,
    word_times="attention",
    reference_sample_rate=RATE,
)
# It reads only English letters, and neither clones nor takes a description.
NANO_LIKE = {"letters_only": True, "features": frozenset({"logprobs"})}


def tone(request):
    """SECONDS_PER_CHAR for each character, at a pitch that the seed and the voice decide."""
    voice = request.reference.frames.tobytes() if request.reference else b""
    pitch_hz = 150 + zlib.crc32(voice, request.sampling.seed % 2**32) % 200
    seconds = np.arange(round(len(request.text) * SECONDS_PER_CHAR * RATE)) / RATE
    return (LEVEL * np.cos(2 * np.pi * pitch_hz * seconds)).astype(np.float32)


def failing(from_index=0):
    """A `render` that fails a turn's segments from this one on."""

    def render(request):
        if request.index >= from_index:
            raise SpeechError("internal", "the engine failed")
        return tone(request)

    return render


@dataclass(eq=False)
class Segment:
    index: int  # in `FakeModel.requests`
    is_growing: bool
    job: Job = None
    samples: np.ndarray = None
    sent: int = 0


class FakeModel:
    """A `Synthesizer`. Each step gives every segment a chunk, and `gate` holds the steps.

    A test may replace `render`, which gives a request's samples or raises a SpeechError, and `reason`.
    """

    frames_per_second = RATE / FRAME_SAMPLES
    capacity, placement, commit = 16, "no device", ""

    def __init__(self, info=None, voices=None, render=tone):
        self.info, self.render, self.reason = replace(INFO, **info or {}), render, "stop"
        built_in = enumerate(("default", "fast", "slow"))
        self.voices = {name: VoicePrompt("Hello.", np.full((300, 1), code)) for code, name in built_in} | (voices or {})
        self.on_step = self.on_failure = self.on_seats = lambda value: None
        # All that it was asked for. A growing request gains the text of each feed.
        self.requests, self.feeds, self.clips = [], [], []
        self.steps, self.allowed_steps = 0, math.inf
        self._segments, self._loop, self._is_due = [], None, False

    def check(self, request):
        if request.reference and len(request.reference.frames) >= CONTEXT_FRAMES:
            raise SpeechError("too_long", "the reference and the text leave the model no room to speak")

    def speak(self, request):
        self.check(request)
        self._loop, segment = asyncio.get_running_loop(), Segment(len(self.requests), request.layout == "growing")
        segment.job = Job(lambda: self._drop(segment), lambda feed: self._feed(segment, feed))
        self._segments.append(segment)
        self.requests.append(request)
        self._wake()
        return segment.job

    async def encode(self, samples, text):
        self.clips.append(samples)
        return VoicePrompt(text, np.full((len(samples) // FRAME_SAMPLES, 1), zlib.crc32(samples.tobytes())))

    def stats(self):
        return Stats(running=len(self._segments), slots=self.capacity)

    def allow(self, steps):
        """So many more steps, and then none. From any thread."""
        self.allowed_steps = self.steps + steps
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._wake)

    @contextlib.contextmanager
    def gate(self, steps=0):
        self.allow(steps)
        try:
            yield self
        finally:
            self.allow(math.inf)

    def _drop(self, segment):
        if segment in self._segments:
            self._segments.remove(segment)

    def _feed(self, segment, feed):
        self.feeds.append(feed)
        self.requests[segment.index] = replace(self.requests[segment.index], text=feed.text)
        segment.is_growing, segment.samples = not feed.is_last, None
        self._wake()

    def _wake(self):
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._step)

    def _step(self):
        self._is_due = False
        if self.steps < self.allowed_steps and any([self._advance(segment) for segment in self._segments.copy()]):  # noqa: C419
            self.steps += 1
            self.on_step(0.001)
            self._wake()

    def _advance(self, segment):
        """Whether the segment had anything to give."""
        request = self.requests[segment.index]
        try:
            segment.samples = samples = self.render(request) if segment.samples is None else segment.samples
        except SpeechError as error:
            self._end(segment, Failed(error.code, error.message))
            return True
        if segment.is_growing:
            samples = samples[: round(len(request.text.split()) * SECONDS_PER_LIVE_WORD * RATE)]
        chunk = samples[segment.sent : segment.sent + CHUNK_FRAMES * FRAME_SAMPLES]
        places = range(segment.sent, segment.sent + len(chunk), FRAME_SAMPLES)
        segment.sent += len(chunk)
        if places and request.logprobs:
            segment.job.deliver(Sampled(*([[value]] * len(places) for value in (7, -0.5, False))))
        if places:
            attended = [1 + place * len(request.text) // len(segment.samples) for place in places]
            segment.job.deliver(Audio(chunk, attended if request.word_times else []))
        if is_over := segment.sent >= len(samples) and not segment.is_growing:
            self._end(segment, Ending(self.reason, 0.01, np.ones((segment.sent // FRAME_SAMPLES, 1), np.int64)))
        return bool(places) or is_over

    def _end(self, segment, event):
        self._drop(segment)
        segment.job.deliver(event)


class FakeServer(Server):
    @property
    def model(self):
        return self.pipeline

    async def advance(self, seconds):
        """Moves the server's clock. What a client has sent counts only if it has arrived: `Wire.sync` sees to that."""
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.loop.advance(seconds), self.loop))

    def release_clock(self, skip_s=0):
        async def release():
            await self.loop.advance(skip_s)
            self.loop.release()

        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(lambda: self.loop.create_task(release()))


@contextlib.contextmanager
def fake_server(*, info=None, voices=None, render=tone, **keys):
    """Takes `FakeModel`'s arguments, and config keys with sections as dicts. Fronts, if any, have real clocks."""
    with tempfile.TemporaryDirectory() as voice_dir:
        config = load_config(None, {"port": 0, "voice_dir": voice_dir, "fronts": 0} | plain(keys))
        model, ready = FakeModel(info, voices, render), Future()

        async def main():
            loop = asyncio.get_running_loop()
            if config.fronts:
                loop.release()
            await serve_device(FakeServer, config, Device(model, model.capacity), listener, ready, loop.time)

        def run():
            try:
                with asyncio.Runner(loop_factory=StoppedLoop) as runner:
                    runner.run(main())
            finally:
                ready.cancel()

        with listen(config) as listener:
            thread = threading.Thread(target=run, daemon=True)
            thread.start()
            server = ready.result()
            try:
                yield server
            finally:
                server.close()
                server.release_clock(skip_s=0.25)  # uvicorn sleeps for 0.1 s twice as it stops
                thread.join(PATIENCE_S)
                assert not thread.is_alive(), "the server did not stop"
