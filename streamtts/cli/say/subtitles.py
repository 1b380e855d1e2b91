"""Timed words as SubRip or WebVTT subtitles."""

import html
import textwrap
from collections.abc import Iterable, Iterator

import regex

from streamtts.session.text.markup import LINK_TARGET
from streamtts_client import Word

LINE_CHARS = 42
# Less than two full lines, so that any cue of ordinary words wraps into two.
CUE_CHARS = 74
CUE_S = 7.0
PAUSE_S = 0.45
_SENTENCE_END = regex.compile(r"""(?<!\b(?:\p{Lu}|Mr|Mrs|Ms|Dr|St))\p{Sentence_Terminal}[\p{Pe}\p{Pf}"'*_]*$""")
# Between two words: "5 p.m. today", and a quotation before "she asked".
_GOES_ON = regex.compile(r"""(?:\.\p{L}\.|["”’]) \p{Ll}""")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\uff00-\uffef]"
_NEEDLESS_SPACE = regex.compile(f"(?<={_UNSPACED}) (?={_UNSPACED})| (?=[.,](?: |$))")
_ENTITY = regex.compile(r"&#?\w++;")
_PUNCTUATION = regex.compile(r"[.,;:!?…–—]+")
# Markup that touches a word, and the `text` inside it. They run on one word a line, and must keep the line breaks.
_MARKUP = [
    regex.compile(f"(?s){source}")
    for source in (
        r"(?<text>)(?:<(?<tag>\w++)>(?=.{0,500}?</\g<tag>>)|<speak>|</[\w-]++>|<[\w-]++ [^<>\n]*+>|\[\d{1,3}\])",
        rf"\[(?<text>[^\[\]]{{1,200}}+){LINK_TARGET}",
        r"(?<![\w*])(?<mark>[*_`~]{1,3}+)(?<text>\S.{0,500}?)(?<=\S)\g<mark>(?![\w*])",
    )
]


def srt(words: Iterable[Word]) -> Iterator[str]:
    for number, cue in enumerate(_cues(words), 1):
        # SubRip has no escapes. An invisible joiner keeps text from being read as a tag or as a line of times.
        text = regex.sub(r"<(?=[/\w])|\{(?=\\)|--(?=>)", "\\g<0>\u2060", _lines(cue))
        yield f"{number}\n{_times(cue).replace('.', ',')}\n{text}\n\n"


def vtt(words: Iterable[Word]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for cue in _cues(words):
        yield f"{_times(cue)}\n{html.escape(_lines(cue), quote=False)}\n\n"


def _heard(words: Iterable[Word]) -> list[Word]:
    """Drops the markup and whatever else took no time to say. Punctuation that stands alone joins its word."""
    words = list(words)
    lines = "\n".join(" ".join(word.text.split()) for word in words)
    for markup in _MARKUP:
        lines = markup.sub(r"\g<text>", lines)
    heard: list[Word] = []
    for word, text in zip(words, lines.split("\n")):
        if text and word.end > word.start:
            heard.append(Word(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text), word.start, word.end))
        elif heard and _PUNCTUATION.fullmatch(text) and not _PUNCTUATION.fullmatch(heard[-1].text[-1]):
            heard[-1] = Word(f"{heard[-1].text} {text}", heard[-1].start, heard[-1].end)
    return heard


def _cues(words: Iterable[Word]) -> Iterator[list[Word]]:
    """A cue ends with its sentence, at a pause, or when it is full."""
    cue: list[Word] = []
    for word in _heard(words):
        if cue and (
            (_SENTENCE_END.search(cue[-1].text) and not _GOES_ON.search(f"{cue[-1].text} {word.text}"))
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
    return _NEEDLESS_SPACE.sub("", " ".join(word.text for word in cue))


def _lines(cue: list[Word]) -> str:
    return textwrap.fill(_text(cue), LINE_CHARS, break_on_hyphens=False)


def _times(cue: list[Word]) -> str:
    return f"{_clock(cue[0].start)} --> {_clock(cue[-1].end)}"


def _clock(seconds: float) -> str:
    ms = round(seconds * 1000)
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}.{ms % 1000:03}"
