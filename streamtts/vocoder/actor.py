"""Gathers each step's frames by stream, and sends the event loop one message for each batch that it decodes."""

import logging
import time

import numpy as np
from msgspec import Struct

from streamtts.actors.actor import Actor
from streamtts.contract.speech import Audio, Codes, Ending, SpeechError
from streamtts.engine.messages import StepOutput
from streamtts.vocoder.decoder import MAX_ROWS, Feed, StreamDecoder
from streamtts.vocoder.policy import ChunkPolicy, Stream

log = logging.getLogger(__name__)

NOT_NUMBERS = "the codec gave samples that are not numbers; vocoder.dtype: float32 may help"


class Delivery(Struct):
    id: int
    event: Audio | Codes | Ending | SpeechError


class Vocoder(Actor[StepOutput, list[Delivery]]):
    name = "vocoder"

    def __init__(self, decoder: StreamDecoder, policy: ChunkPolicy, ragged: bool) -> None:
        super().__init__()
        self.decoder, self._policy, self._ragged = decoder, policy, ragged
        self._on_cpu = decoder.graphs.device.type == "cpu"
        self._streams: dict[int, Stream] = {}
        self._free_slots = list(range(decoder.slots))
        self._deliveries: list[Delivery] = []
        self.stream_count = 0

    def receive(self, message: StepOutput) -> None:
        streams = self._streams  # one that failed here is gone, though the engine may still send to it
        self._policy.saw_step(message.step_s)
        for opened in message.opened:
            streams[opened.id] = Stream(opened.id, opened.dry_at_s, opened.speed)
        for stream_id, frame in zip(message.ids, message.frames):
            if stream := streams.get(stream_id):
                stream.frames.append(frame)
        for drawn in message.drawn:
            if stream := streams.get(drawn.id):
                stream.drawn.append(drawn)
        for ended in message.ended:
            if stream := streams.get(ended.id):
                stream.ended = ended
                if ended.outcome in ("cancelled", "failed"):
                    self._close(stream, SpeechError("internal", ended.cause or "the segment was cancelled"))
                elif not stream.frames:
                    self._close(stream, SpeechError("no_audio", "the model made no audio for a segment"))
                elif not self._policy.unfed(stream):
                    self._deliver(stream, np.empty(0, np.float32))

    def work(self) -> bool:
        started_s = time.monotonic()
        if batch := self._choose(self._policy.due(self._streams.values(), started_s)):
            try:
                chunks = self.decoder.decode(list(batch.values()))
            except Exception as error:
                log.exception("A decode failed")
                self.decoder.graphs.synchronize()  # a faulted device raises again here, which kills the actor
                for stream in batch:
                    self._close(stream, SpeechError("internal", f"the vocoder failed: {type(error).__name__}"))
            else:
                self._policy.saw_decode(time.monotonic() - started_s)
                # One look at them all, as each NumPy call gives up the GIL, which `join` keeps.
                suspect = np.isnan(np.frombuffer(b"".join(chunk.data for chunk in chunks), np.float32)).any()
                for (stream, feed), samples in zip(batch.items(), chunks):
                    stream.fed += feed.length
                    if suspect and np.isnan(samples).any():
                        self._close(stream, SpeechError("internal", NOT_NUMBERS))
                    else:
                        self._deliver(stream, samples)
        self.stream_count = len(self._streams)
        if self._deliveries:
            self.outbox.put(self._deliveries)
            self._deliveries = []
        return bool(batch)

    def _choose(self, due: list[Stream]) -> dict[Stream, Feed]:
        batch: dict[Stream, Feed] = {}
        width = 0
        for stream in due:
            length = min(self._policy.unfed(stream), self._policy.max_frames)
            # Where padding is paid for, only streams with about as many frames as the most urgent one join it.
            if batch and not self._ragged and not 0.7 * width <= length <= 1.4 * width:
                continue
            # A CPU gains nothing from a batch that outgrows its caches, and every other stream would wait for it.
            if batch and self._on_cpu and (len(batch) + 1) * width > self._policy.max_frames:
                break
            if stream.slot is None and self._free_slots:
                stream.slot = self._free_slots.pop()
            if stream.slot is not None:
                width = width or length
                batch[stream] = Feed(stream.slot, stream.frames, stream.fed, length)
            if len(batch) == MAX_ROWS:
                break
        return batch

    def _deliver(self, stream: Stream, samples: np.ndarray) -> None:
        if stream.drawn:
            codes = Codes([drawn.codes for drawn in stream.drawn], [drawn.logprobs for drawn in stream.drawn])
            self._deliveries.append(Delivery(stream.id, codes))
            stream.drawn = []
        if len(samples):
            self._policy.sent(stream, len(samples), time.monotonic())
            self._deliveries.append(Delivery(stream.id, Audio(samples)))
        if stream.ended and not self._policy.unfed(stream):
            capped = stream.ended.outcome == "length"
            ending = Ending("length" if capped else "stop", stream.ended.engine_seconds, np.array(stream.frames))
            self._close(stream, ending)

    def _close(self, stream: Stream, event: Ending | SpeechError) -> None:
        del self._streams[stream.id]
        if stream.slot is not None:
            self._free_slots.append(stream.slot)
        self._deliveries.append(Delivery(stream.id, event))
