"""Timed words as SubRip or WebVTT subtitles."""

import html
import textwrap
from collections.abc import Iterable, Iterator

import regex

from streamtts_client import Word

LINE_CHARS = 42
# Less than two full lines, so that any cue of ordinary words wraps into two.
CUE_CHARS = 74
CUE_S = 7.0
PAUSE_S = 0.8
_SENTENCE_END = regex.compile(r"""(?<!\b(?:\p{Lu}|Mr|Mrs|Ms|Dr|St))\p{Sentence_Terminal}[\p{Pe}\p{Pf}"'*_]*$""")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\uff00-\uffef]"
_NEEDLESS_SPACE = regex.compile(f"(?<={_UNSPACED}) (?={_UNSPACED})")


def srt(words: Iterable[Word]) -> Iterator[str]:
    for number, cue in enumerate(_cues(words), 1):
        # SubRip has no escapes. An invisible joiner keeps text from being read as a tag or as a line of times.
        text = regex.sub(r"<(?=[/\w])|\{(?=\\)|--(?=>)", "\\g<0>\u2060", _lines(cue))
        yield f"{number}\n{_times(cue).replace('.', ',')}\n{text}\n\n"


def vtt(words: Iterable[Word]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for cue in _cues(words):
        yield f"{_times(cue)}\n{html.escape(_lines(cue), quote=False)}\n\n"


def _cues(words: Iterable[Word]) -> Iterator[list[Word]]:
    """A cue ends with its sentence, at a pause, or when it is full."""
    cue: list[Word] = []
    for word in words:
        if cue and (
            _SENTENCE_END.search(cue[-1].text)
            or word.start - cue[-1].end >= PAUSE_S
            or word.end - cue[0].start > CUE_S
            or len(_text([*cue, word])) > CUE_CHARS
        ):
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _text(cue: list[Word]) -> str:
    return _NEEDLESS_SPACE.sub("", " ".join(part for word in cue for part in word.text.split()))


def _lines(cue: list[Word]) -> str:
    return textwrap.fill(_text(cue), LINE_CHARS, break_on_hyphens=False)


def _times(cue: list[Word]) -> str:
    start_ms = round(cue[0].start * 1000)
    return f"{_clock(start_ms)} --> {_clock(max(round(cue[-1].end * 1000), start_ms + 1))}"


def _clock(ms: int) -> str:
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}.{ms % 1000:03}"
