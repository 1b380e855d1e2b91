"""Gathers each step's frames by stream, and sends the event loop one message for each batch that it decodes."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamtts.device.actors.actor import Actor
from streamtts.device.engine.messages import Drop, Ended, Opened, Sounded, StepOutput
from streamtts.device.vocoder.decoder import Decode, Excerpt, StreamDecoder
from streamtts.device.vocoder.policy import MAX_ROWS, ChunkPolicy
from streamtts.device.vocoder.rescue import Rescue
from streamtts.device.vocoder.stream import Stream
from streamtts.device.vocoder.watchlist import Watchlist
from streamtts.link.errors import SpeechError
from streamtts.link.speech import SILENCE_PEAK, Audio, Encoded, Ending, Sampled

log = logging.getLogger(__name__)

NOT_NUMBERS = "the codec gave samples that are not numbers"


class Delivery(Struct):
    id: int
    event: Audio | Sampled | Ending | Encoded | SpeechError


class Decoding(NamedTuple):
    feeds: dict[Stream, Excerpt]
    flight: Decode
    chosen_at_s: float


class Vocoder(Actor[StepOutput | Drop, list[Delivery]]):
    name = "vocoder"

    def __init__(self, decoder: StreamDecoder, policy: ChunkPolicy, ragged: bool, trims_silence: bool = False) -> None:
        """`trims_silence` says that the front drops the silence before each segment's first sound."""
        super().__init__()
        self.decoder, self._policy, self._ragged = decoder, policy, ragged
        self._watchlist, self._trims_silence = Watchlist(policy), trims_silence
        self._on_cpu = decoder.graphs.device.type == "cpu"
        self._unprimed: dict[Stream, bytes] = {}  # those whose lead-in is still to be decoded
        self._free_slots = list(range(decoder.slots))
        self._running: Decoding | None = None
        self._deliveries: list[Delivery] = []
        self.stream_count = 0
        self.rescue: Rescue | None = None
        self.on_sounded: Callable[[Sounded], None] = lambda sounded: None

    def receive(self, message: StepOutput | Drop) -> None:
        streams = self._watchlist.streams
        if isinstance(message, Drop):  # the engine says no more of a segment that it has finished
            if stream := streams.get(message.id):
                self._end(stream, Ended(stream.id, "cancelled"))
            return
        self._watchlist.timings.record_step(message.step_s)
        self._watchlist.deferred = message.deferred
        for opened in message.opened:
            self._open(opened)
        if message.ids:
            self._watchlist.extend(message.ids, self._split(message.frames))
        for stream_id, chars in message.attended.items():
            if stream := streams.get(stream_id):
                stream.attended.append(chars)
        for drawn in message.drawn:
            if stream := streams.get(drawn.id):
                stream.drawn.append(drawn)
        for ended in message.ended:
            if stream := streams.get(ended.id):
                self._end(stream, ended)

    def work(self) -> bool:
        now_s, previous, self._running = time.monotonic(), self._running, None
        self._seat_unprimed()
        due, next_at_s = self._watchlist.due(now_s, previous.feeds if previous else ())
        # The margins allow a step's time to notice that a stream is due. So the timer only stands in for a step that
        # does not come, and splits no batch while they do.
        self.wake_at_s = next_at_s + self._watchlist.timings.slowest_step_s
        # A full batch is launched ahead, so the device does not wait for Python. A smaller one would gain by waiting.
        feeds = self._choose(due) if not previous or (self._ragged and len(due) >= MAX_ROWS) else {}
        if feeds:
            self._launch(feeds, now_s)
        if previous:
            self._settle(previous)
        self.stream_count = len(self._watchlist.streams)
        if self._deliveries:
            self.outbox.put(self._deliveries)
            self._deliveries = []
        return bool(previous or feeds)

    def _launch(self, feeds: dict[Stream, Excerpt], now_s: float) -> None:
        try:
            self._running = Decoding(feeds, self.decoder.launch(list(feeds.values())), now_s)
        except Exception as error:
            log.exception("A decode failed")
            self.decoder.graphs.synchronize()  # a faulted device raises again here, which kills the actor
            for stream in feeds:
                self._close(stream, SpeechError("internal", f"the vocoder failed: {type(error).__name__}"))

    def _settle(self, batch: Decoding) -> None:
        chunks = self.decoder.resolve(batch.flight)
        now_s = time.monotonic()
        self._watchlist.timings.record_decode(now_s - batch.chosen_at_s)
        if not self._on_cpu:  # there a batch is small, and a pause would leave the vocoder's core idle
            self._watchlist.last_decode_at_s = now_s
        for (stream, feed), samples in zip(batch.feeds.items(), chunks):
            if stream.id not in self._watchlist.streams:  # cancelled in flight
                continue
            stream.fed += feed.length
            if is_rescued := self.rescue and (samples is None or self.rescue.has(stream.id)):
                samples = self._rescued(stream, feed)
            if samples is None:
                self._close(stream, SpeechError("internal", NOT_NUMBERS))
            elif stream.fed == stream.lead_in:
                lead_in = self._unprimed.pop(stream)
                if not is_rescued:
                    self.decoder.remember(lead_in, feed.slot)
            else:
                self._deliver(stream, samples)

    def _rescued(self, stream: Stream, feed: Excerpt) -> np.ndarray | None:
        assert self.rescue
        try:
            return self.rescue.decode(stream.id, feed)
        except Exception:
            log.exception("A decode in float32 failed")
            self.decoder.graphs.synchronize()
            return None

    def _split(self, frames: np.ndarray) -> list[bytes]:
        """Bytes are many times quicker than small arrays to make and to join."""
        rows = np.ascontiguousarray(frames, self.decoder.frame_dtype).reshape(len(frames), -1)
        return rows.view(f"V{rows[0].nbytes}").ravel().tolist()

    def _open(self, opened: Opened) -> None:
        self._watchlist.add(stream := Stream(opened.id, opened.dry_at_s, opened.speed))
        if opened.lead_in is not None and len(opened.lead_in):
            stream.frames, stream.lead_in = self._split(opened.lead_in), len(opened.lead_in)
            self._unprimed[stream] = opened.lead_in.tobytes()

    def _end(self, stream: Stream, ended: Ended) -> None:
        if ended.outcome in ("cancelled", "failed"):
            self._close(stream, SpeechError("internal", ended.cause or "the segment was cancelled"))
        elif len(stream.frames) == stream.lead_in:
            self._close(stream, SpeechError("no_audio", "the model made no audio for a segment"))
        else:
            self._watchlist.end(stream, ended, self.decoder.tail_frames)
            if not self._policy.unfed(stream):
                self._deliver(stream, np.empty(0, np.float32))

    def _seat_unprimed(self) -> None:
        """One stream decodes each lead-in. Others in the same voice wait for it, and take a copy of its state."""
        underway = {lead_in for stream, lead_in in self._unprimed.items() if stream.slot is not None}
        for stream, lead_in in list(self._unprimed.items()):
            # A stream with no speech yet may still be queued for the engine, so it leaves slots for those that play.
            spared = self.decoder.slots // 2 if len(stream.frames) == stream.lead_in else 0
            if lead_in not in underway and len(self._free_slots) > spared:
                stream.slot = self._free_slots.pop()
                if self.decoder.recall(lead_in, stream.slot):
                    stream.fed = stream.lead_in
                    del self._unprimed[stream]
                else:
                    underway.add(lead_in)

    def _choose(self, due: list[Stream]) -> dict[Stream, Excerpt]:
        batch: dict[Stream, Excerpt] = {}
        width = 0
        for stream in due:
            length = min(self._policy.unfed(stream), self._policy.max_frames)
            # Where padding is paid for, only streams with about as many frames as the most urgent one join it.
            if batch and not self._ragged and not 0.7 * width <= length <= 1.4 * width:
                continue
            # A CPU gains nothing from a batch that outgrows its caches, and every other stream would wait for it.
            if batch and self._on_cpu and (len(batch) + 1) * width > self._policy.max_frames:
                break
            if stream.slot is None and self._free_slots and not stream.lead_in:
                stream.slot = self._free_slots.pop()
            if stream.slot is not None:
                width = width or length
                batch[stream] = Excerpt(stream.slot, stream.frames, stream.fed, length, stream.lead_in, stream.tail)
            if len(batch) == MAX_ROWS:
                break
        return batch

    def _deliver(self, stream: Stream, samples: np.ndarray) -> None:
        if stream.drawn:
            rows = stream.drawn
            codes = Sampled([row.codes for row in rows], [row.logprobs for row in rows], [row.forced for row in rows])
            self._deliveries.append(Delivery(stream.id, codes))
            stream.drawn = []
        if stream.onset is not None or len(samples):
            self._send_audio(stream, samples)
        if stream.ended and not self._policy.unfed(stream):
            capped = stream.ended.outcome == "length"
            data = bytearray().join(stream.frames[stream.lead_in : len(stream.frames) - stream.tail])
            speech = np.frombuffer(data, self.decoder.frame_dtype).reshape(-1, *self.decoder.frame_shape)
            self._close(stream, Ending("length" if capped else "stop", stream.ended.engine_seconds, speech))

    def _send_audio(self, stream: Stream, samples: np.ndarray) -> None:
        """The front gets every sample. Only those that the listener will hear count as buffered."""
        now_s, is_joined = time.monotonic(), stream.onset is not None
        if stream.onset is not None:
            samples, stream.onset = np.concatenate([stream.onset, samples]), None
        silence = leading_silence(samples) if self._trims_silence and not stream.has_sounded else 0
        if heard := len(samples) - silence:
            # The chunk was long enough to start on, but what is left of it after the silence may not be.
            can_wait = silence and not is_joined and not stream.ended
            if can_wait and not self._policy.can_start(stream, heard, self._watchlist.margins, now_s):
                stream.onset = samples
                return
            is_first = not stream.has_sounded
            dry_at_s = self._watchlist.sent(stream, heard, now_s)
            if is_first and not stream.ended:
                self.on_sounded(Sounded(stream.id, stream.fed - stream.lead_in, dry_at_s))
        self._deliveries.append(Delivery(stream.id, Audio(samples, stream.attended)))
        stream.attended = []

    def _close(self, stream: Stream, event: Ending | SpeechError) -> None:
        self._watchlist.remove(stream)
        self._unprimed.pop(stream, None)
        if stream.slot is not None:
            self._free_slots.append(stream.slot)
        self._deliveries.append(Delivery(stream.id, event))


def leading_silence(samples: np.ndarray) -> int:
    is_sound = np.abs(samples) >= SILENCE_PEAK
    return int(is_sound.argmax()) if is_sound.any() else len(samples)
