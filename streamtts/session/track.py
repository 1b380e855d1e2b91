"""What a turn's listener hears, in order: pauses and segments, as bytes in its format, each word ahead of its audio."""

from collections.abc import Callable

import numpy as np

from streamtts.link.messages import Description
from streamtts.link.speech import Audio, WordTimes
from streamtts.session.audio.encodings import quietest_end
from streamtts.session.audio.silence import Trimmer, silence_at_end
from streamtts.session.audio.stream import Converter
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts.session.text.segmenter import Piece
from streamtts.session.text.words import AttentionTimer, WordTimer
from streamtts_client.messages import Word, Words

# A voice's waveform crosses zero at least once in this time.
CROSSING_S = 0.01
# Audio that is later than this has been heard as a gap.
LATE_S = 0.04


class Track:
    """`late_s` says for how long the listener has had nothing to play."""

    def __init__(
        self,
        model: Description,
        options: TurnOptions,
        emit: Callable[[Event], None],
        late_s: Callable[[], float],
        *,
        trims_silence: bool,
    ) -> None:
        self._options, self._emit, self._late_s, self._trims_silence = options, emit, late_s, trims_silence
        self._model_rate = model.info.sample_rate
        self._rate = options.sample_rate or self._model_rate
        self._converter = Converter(self._model_rate, self._rate, options.encoding, options.speed, options.volume)
        self._timers: dict[WordTimes, AttentionTimer | WordTimer] = {
            "attention": AttentionTimer(model.frames_per_second, options.speed),
            "estimated": WordTimer(options.speed),
        }
        self._timer = self._timers[model.info.word_times]
        # Whether the segment's audio has begun to pass. Until then the trimmer holds it, and this its word times.
        self.has_begun = False
        self._trimmer: Trimmer | None = None
        self._attended: list[int] = []
        # Of the segment in progress: how many of its words are known, and what is kept back while its text grows.
        self._words = 0
        self._is_growing = self._has_sounded = self._has_underrun = False
        self._kept = b""
        # At the model's rate: the silence that its audio so far ends in, less what pauses have counted already.
        self._silent_samples = 0

    @property
    def seconds(self) -> float:
        return self._converter.seconds

    @property
    def silent_s(self) -> float:
        return self._silent_samples / self._model_rate

    @property
    def speed(self) -> float:
        return self._converter.speed

    def change(self, speed: float | None, volume: float | None) -> None:
        """Between segments. None keeps what was."""
        speed, volume = speed or self.speed, self._converter.volume if volume is None else volume
        if (speed, volume) != (self.speed, self._converter.volume):
            for timer in self._timers.values():
                timer.hasten(speed / self.speed)
            self._send(self._converter.change(speed, volume))

    def pause(self, seconds: float) -> float:
        """Returns how much silence it added: that at the end of the last segment counts towards the pause."""
        samples = round(seconds * self.speed * self._model_rate)
        counted = min(samples, self._silent_samples) if self._trims_silence else 0
        self._silent_samples -= counted
        if samples > counted:
            self._send(self._converter.push(np.zeros(samples - counted, np.float32)))
        return (samples - counted) / self._model_rate / self.speed

    def begin(self, piece: Piece, word_times: WordTimes) -> None:
        self._timers[word_times].sent_s, self._timer = self._timer.sent_s, self._timers[word_times]
        self._timer.begin(self._converter.pushed_seconds)
        if piece.spoken:
            self.retract()
        self._words = 0
        self.grow(piece)

    def retract(self) -> None:
        """Starts the segment's audio afresh."""
        self._trimmer = Trimmer(self._model_rate) if self._trims_silence else None
        self._silent_samples, self._attended = 0, []
        self.has_begun = self._has_sounded = self._has_underrun = False

    def grow(self, piece: Piece) -> None:
        """The segment's text is now this."""
        if self._options.word_times:
            self._timer.extend(piece.words[self._words :])
        self._words, self._is_growing = len(piece.words), piece.is_draft
        if not piece.is_draft:
            self._send(b"")

    def push(self, audio: Audio) -> None:
        samples, self._silent_samples = audio.samples, silence_at_end(audio.samples, self._silent_samples)
        if self._trimmer and len(samples := self._trimmer.push(samples)):
            self._timer.skip(self._trimmer.dropped_samples / self._model_rate / self.speed)
            self._trimmer = None
        self._attended += audio.attended
        if not self._trimmer:
            self.has_begun = True
            self._play(samples)

    def finish(self) -> None:
        if self._trimmer:
            self._play(self._trimmer.flush())
            self._trimmer = None
        self._send_words(self._timer.finish(self.seconds))

    def flush(self) -> None:
        self._send(self._converter.flush())

    def _play(self, samples: np.ndarray) -> None:
        attended, self._attended = self._attended, []
        audio = self._converter.push(samples) if len(samples) else b""
        if self._options.word_times:
            self._send_words(self._timer.advance(self.seconds, attended))
        self._send(audio)

    def _send(self, audio: bytes) -> None:
        """Growing text may stall after any chunk, so each ends where the wave is near zero, and cannot click.

        If the listener does run out, the rest waits for the whole sentence: one pause is better than a stutter.
        """
        audio, self._kept = self._kept + audio, b""
        if self._is_growing:
            self._has_underrun |= self._has_sounded and self._late_s() > LATE_S
            end = 0 if self._has_underrun else quietest_end(audio, self._options.encoding, int(CROSSING_S * self._rate))
            audio, self._kept = audio[:end], audio[end:]
            self._has_sounded |= bool(audio)
        if audio:
            self._emit(audio)

    def _send_words(self, words: list[Word]) -> None:
        if words:
            self._emit(Words(self._options.id, words))
