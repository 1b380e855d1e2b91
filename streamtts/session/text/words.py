"""When each of the caller's words is heard: read from the model's attention, or estimated from the words' lengths.

Times are seconds of the turn's output audio. Words come out once each, in order, and never overlap.
"""

from collections import deque
from collections.abc import Sequence

from streamtts.session.text.boundaries import has_pause, has_stop
from streamtts.session.text.lexer import IDEOGRAPHS
from streamtts.session.text.packing import Written
from streamtts.session.text.patterns import Pattern
from streamtts_client.messages import Word

# Lengths are in beats: the time that one letter takes. The first five figures were fitted to nano's default voice.
_BEAT_S = 0.065
_LEAD_IN_BEATS = 0.5
_WORD_BEATS = 0.15
_PAUSE_BEATS = 5.5
_TAIL_BEATS = 2.8
_SYLLABLE_BEATS = 3.2  # an ideograph, a kana or a Hangul block
_DIGIT_BEATS = 6.0
# How much speech the assumed pace counts for, against what the turn has shown.
_PRIOR_BEATS = 30.0
# A segment is taken to last at least this share of its estimate; past that, no word ends later than the audio so far.
_CERTAIN_SHARE = 0.6

# The least that a spoken word lasts, so that it can be told from markup even where no time is left for it.
SHORTEST_WORD_S = 0.02
# A glance ahead that is shorter than this is not speech.
_STEPS_TO_STAY = 3
# A word's first token is taken to last at most this many times its estimate.
_SLOWEST_SHARE = 1.25

_LETTER = Pattern(r"[\p{L}\p{M}]")
_SYLLABLE = Pattern(rf"[{IDEOGRAPHS}\p{{Hangul}}]")
_DIGIT = Pattern(r"\d")
_AFTER_LAST_LETTER = Pattern(r"(?<=[\p{L}\p{M}\p{N}])[^\p{L}\p{M}\p{N}]++$")


class AttentionTimer:
    """A word starts when the model's attention reaches it, and ends when the attention moves past its last letter."""

    def __init__(self, frames_per_second: float, speed: float = 1.0) -> None:
        self._step_s, self._beat_s = 1 / frames_per_second / speed, _BEAT_S / speed
        self._waiting: deque[Written] = deque()
        self._attended: list[int] = []
        self._step = 0  # at which the last word started
        self._start_s = self.sent_s = 0.0

    def hasten(self, factor: float) -> None:
        self._step_s, self._beat_s = self._step_s / factor, self._beat_s / factor

    def begin(self, start_s: float) -> None:
        self._attended, self._step, self._start_s = [], 0, start_s
        self.sent_s = max(self.sent_s, start_s)  # a pause may have been sent since the last word

    def extend(self, words: Sequence[Written]) -> None:
        self._waiting += words

    def skip(self, seconds: float) -> None:
        """So much of the segment's start was not sent."""
        self._start_s -= seconds

    def advance(self, audio_s: float, attended: Sequence[int] = ()) -> list[Word]:
        """The words to send before the audio that brings the turn to `audio_s`. `attended` is that audio's."""
        self._attended += attended
        words = []
        while self._waiting:
            word = self._waiting[0]
            start_s, step, has_sound = self.sent_s, self._step, _beats(word.spoken) > 0
            if has_sound:
                if (step := self._passes(word.start, step)) == len(self._attended):
                    break
                start_s = max(start_s, self._onset_s(word, step))
            if start_s >= audio_s:
                break
            self._waiting.popleft()
            self._step = step
            self.sent_s = self._end_s(word, start_s, audio_s) if has_sound else start_s
            words.append(Word(word.text, round(start_s, 3), round(self.sent_s, 3)))
        self.sent_s = max(self.sent_s, audio_s)
        return words

    def finish(self, audio_s: float) -> list[Word]:
        """The rest of the piece's words, of which nothing was heard."""
        self.sent_s = max(self.sent_s, audio_s)
        words = []
        while self._waiting:
            word, start_s = self._waiting.popleft(), self.sent_s
            self.sent_s += SHORTEST_WORD_S if _beats(word.spoken) else 0
            words.append(Word(word.text, round(start_s, 3), round(self.sent_s, 3)))
        return words

    def _onset_s(self, word: Written, step: int) -> float:
        """In a pause, the attention waits on the next word's first token for longer than that takes to say."""
        token_chars = min(self._attended[step : step + _STEPS_TO_STAY]) - word.start
        if token_chars >= _sounded_chars(word):  # then the wait may as well be for a pause after the word
            return self._time_s(step)
        left_s = self._time_s(self._passes(word.start + token_chars, step))
        return max(self._time_s(step), left_s - _SLOWEST_SHARE * _beats(word.spoken[:token_chars]) * self._beat_s)

    def _end_s(self, word: Written, start_s: float, audio_s: float) -> float:
        step = self._passes(word.start + _sounded_chars(word), self._step)
        if step < len(self._attended):
            return max(self._time_s(step), start_s + self._beat_s / 2)
        # The word is still being said. Too late a guess would delay the next word, or outlast the segment.
        guess_s = start_s + _CERTAIN_SHARE * _beats(word.spoken) * self._beat_s
        return max(self._time_s(step) if self._waiting else audio_s, guess_s)

    def _passes(self, chars: int, step: int) -> int:
        """The first step from `step` on at which the attention is past `chars` to stay; or the count of steps."""
        while step < len(self._attended) and min(self._attended[step : step + _STEPS_TO_STAY]) <= chars:
            step += 1
        return step

    def _time_s(self, step: int) -> float:
        return self._start_s + step * self._step_s


class WordTimer:
    """Estimates from each word's length and the voice's pace, for a model whose attention tells nothing."""

    def __init__(self, speed: float = 1.0) -> None:
        self._heard_s = _PRIOR_BEATS * _BEAT_S / speed
        self._heard_beats = _PRIOR_BEATS
        self._waiting: deque[Word] = deque()
        self._start_s = 0.0
        self._beats = 0.0
        self._next_beat = self._pause_beats = 0.0
        self.sent_s = 0.0

    @property
    def _beat_s(self) -> float:
        return self._heard_s / self._heard_beats

    def hasten(self, factor: float) -> None:
        self._heard_s /= factor

    def begin(self, start_s: float) -> None:
        self._start_s, self._next_beat, self._pause_beats = start_s, _LEAD_IN_BEATS, 0.0

    def extend(self, words: Sequence[Written]) -> None:
        for word in words:
            if beats := _beats(word.spoken):
                self._next_beat, self._pause_beats = self._next_beat + self._pause_beats, 0.0
                self._beats = self._next_beat + beats + _TAIL_BEATS
            start_s = self._start_s + self._next_beat * self._beat_s
            self._waiting.append(Word(word.text, start_s, start_s + beats * self._beat_s))
            self._next_beat += beats
            if has_pause(word.spoken) or has_stop(word.spoken):
                self._pause_beats = _PAUSE_BEATS

    def skip(self, seconds: float) -> None:
        """The estimates count from the first sound as it is."""

    def advance(self, audio_s: float, attended: Sequence[int] = ()) -> list[Word]:
        """The words to send before the audio that brings the turn to `audio_s`."""
        latest_s = max(audio_s, self._start_s + _CERTAIN_SHARE * self._beats * self._beat_s)
        words = []
        while self._waiting and self._waiting[0].start < audio_s:
            words.append(self._take(latest_s))
        return words

    def finish(self, audio_s: float) -> list[Word]:
        """The rest of the piece's words, now that its audio has ended at `audio_s`."""
        words = [self._take(audio_s) for _ in range(len(self._waiting))]
        # A segment that ran away or broke off must not set the pace.
        expected_s = self._beats * self._beat_s
        if expected_s / 3 < audio_s - self._start_s < expected_s * 3:
            self._heard_s += audio_s - self._start_s
            self._heard_beats += self._beats
        self._beats = 0.0
        return words

    def _take(self, latest_s: float) -> Word:
        word = self._waiting.popleft()
        start_s = max(self.sent_s, min(word.start, latest_s))
        self.sent_s = max(start_s + (SHORTEST_WORD_S if word.end > word.start else 0), min(word.end, latest_s))
        return Word(word.text, round(start_s, 3), round(self.sent_s, 3))


def _sounded_chars(word: Written) -> int:
    return len(_AFTER_LAST_LETTER.sub("", word.spoken))


def _beats(spoken: str) -> float:
    syllables = len(_SYLLABLE.findall(spoken))
    letters = len(_LETTER.findall(spoken)) - syllables
    beats = letters + syllables * _SYLLABLE_BEATS + len(_DIGIT.findall(spoken)) * _DIGIT_BEATS
    return beats + _WORD_BEATS * len(spoken.split()) if beats else 0.0
