"""Speaks one turn's pieces, in order and in one voice."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from streamtts.link.client import Job, Link
from streamtts.link.speech import Audio, Reason, Sampling, SegmentRequest, VoicePrompt
from streamtts.session.audio.stream import Converter
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts.session.text.segmenter import Piece
from streamtts.session.text.words import AttentionTimer, WordTimer
from streamtts_client.messages import Codes, Started, Word, Words

SILENCE_PEAK = 0.003  # -50 dBFS
# A turn with no voice adopts its own segments up to this length, as an opening "Sure!" is too little to clone.
ADOPTED_S = 5


class Speaker:
    def __init__(
        self,
        link: Link,
        options: TurnOptions,
        started: Started,
        emit: Callable[[Event], None],
        read_ahead: Callable[[], Piece | None],
        *,
        max_silence_s: float,
    ) -> None:
        self.reference: VoicePrompt | None = None
        self.reason: Reason = "stop"
        self.segments = 0
        self.engine_seconds = 0.0
        self._link, info = link, link.description.info
        self._adopted: list[VoicePrompt] = []
        self._options = options
        self._emit = emit
        self._read_ahead = read_ahead
        # The segments of the pieces that were read ahead. Their audio waits in them.
        self._early: deque[Job] = deque()
        self._sampling = Sampling(
            seed=started.seed, temperature=options.temperature, top_k=options.top_k, top_p=options.top_p
        )
        self._converter = Converter(
            info.sample_rate, started.sample_rate, options.encoding, options.speed, options.volume
        )
        self._timer: AttentionTimer | WordTimer | None = None
        if options.word_times and info.word_times == "attention":
            self._timer = AttentionTimer(link.description.frames_per_second, options.speed)
        elif options.word_times:
            self._timer = WordTimer(options.speed)
        self._max_silent_samples = max_silence_s * info.sample_rate

    @property
    def audio_seconds(self) -> float:
        return self._converter.seconds

    async def say(self, piece: Piece, dry_at_s: float | None) -> None:
        if piece.pause_s:
            samples = round(piece.pause_s * self._options.speed * self._link.description.info.sample_rate)
            self._emit_audio(self._converter.push(np.zeros(samples, np.float32)))
        if self._timer:
            self._timer.begin(piece, self._converter.pushed_seconds)
        if piece.spoken:
            await self._run_segment(piece, dry_at_s)
        if self._timer:
            self._emit_words(self._timer.finish(self.audio_seconds))

    def flush(self) -> None:
        self._emit_audio(self._converter.flush())

    def close(self) -> None:
        while self._early:
            self._early.pop().cancel()

    def _start(self, piece: Piece, index: int, dry_at_s: float | None) -> Job:
        request = SegmentRequest(
            text=piece.spoken,
            reference=self.reference,
            description=self._options.description or piece.description,
            language=self._options.language,
            sampling=self._sampling,
            index=index,
            logprobs=self._options.logprobs,
            word_times=self._options.word_times,
            dry_at_s=dry_at_s,
            speed=self._options.speed,
        )
        return self._link.speak(request)

    def _start_early(self) -> None:
        """Fills `segments_at_once`, unless the voice is still to be adopted from a segment."""
        wanted = self._options.segments_at_once - 1 if self.reference and not self._adopted else 0
        while len(self._early) < wanted and (piece := self._read_ahead()):
            if piece.spoken:
                self._early.append(self._start(piece, self.segments + len(self._early), math.inf))

    async def _run_segment(self, piece: Piece, dry_at_s: float | None) -> None:
        index = self.segments
        self.segments += 1
        silent_samples = 0
        with self._early.popleft() if self._early else self._start(piece, index, dry_at_s) as segment:
            self._start_early()
            async for item in segment:
                if not isinstance(item, Audio):
                    self._emit(Codes(self._options.id, item.codes, item.logprobs, item.forced, index, piece.shown))
                    continue
                audio = self._converter.push(item.samples)
                if self._timer:
                    self._emit_words(self._timer.advance(self.audio_seconds, item.attended))
                self._emit_audio(audio)
                silent_samples = silent_samples + len(item.samples) if _is_silent(item.samples) else 0
                if silent_samples > self._max_silent_samples:
                    self.reason = "length"
                    return
        self.engine_seconds += segment.ending.engine_seconds
        if segment.ending.reason == "length":
            self.reason = "length"
        elif self.reference is None or self._adopted:
            # Only a segment that ended by itself says its whole text and nothing else, as a reference must.
            self._adopt(VoicePrompt(piece.spoken, segment.ending.frames))

    def _adopt(self, segment: VoicePrompt) -> None:
        parts = [*self._adopted, segment]
        self.reference = VoicePrompt(" ".join(x.text for x in parts), np.concatenate([x.frames for x in parts]))
        is_short = len(self.reference.frames) < ADOPTED_S * self._link.description.frames_per_second
        self._adopted = parts if is_short else []

    def _emit_audio(self, audio: bytes) -> None:
        if audio:
            self._emit(audio)

    def _emit_words(self, words: list[Word]) -> None:
        if words:
            self._emit(Words(self._options.id, words))


def _is_silent(samples: np.ndarray) -> bool:
    """One sample settles it for most speech."""
    return not len(samples) or (abs(samples.item(0)) < SILENCE_PEAK and bool(np.abs(samples).max() < SILENCE_PEAK))
