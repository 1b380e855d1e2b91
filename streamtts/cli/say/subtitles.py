"""Timed words as SubRip or WebVTT subtitles."""

import html
import textwrap
from collections.abc import Iterable, Iterator
from itertools import chain

import regex

from streamtts.session.text.boundaries import best_cut, cut_rank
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


def srt(parts: Iterable[Iterable[Word]]) -> Iterator[str]:
    for number, cue in enumerate(chain.from_iterable(map(_cues, parts)), 1):
        # SubRip has no escapes. An invisible joiner keeps text from being read as a tag or as a line of times.
        text = regex.sub(r"<(?=[/\w])|\{(?=\\)|--(?=>)", "\\g<0>\u2060", _lines(cue))
        yield f"{number}\n{_times(cue).replace('.', ',')}\n{text}\n\n"


def vtt(parts: Iterable[Iterable[Word]]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for cue in chain.from_iterable(map(_cues, parts)):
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
    """A cue ends with its sentence, at a pause, or when it is full, and then between phrases."""
    cue: list[Word] = []
    for word in _heard(words):
        if cue and (
            (_SENTENCE_END.search(cue[-1].text) and not _GOES_ON.search(f"{cue[-1].text} {word.text}"))
            or word.start - cue[-1].end >= PAUSE_S
        ):
            yield cue
            cue = []
        cue.append(word)
        while len(cue) > 1 and (word.end - cue[0].start > CUE_S or len(_text(cue)) > CUE_CHARS):
            sizes = [len(each.text) + 1 for each in cue]
            count = best_cut([each.text for each in cue], sizes, sum(sizes[:-1]))
            yield cue[:count]
            cue = cue[count:]
    if cue:
        yield cue


def _text(cue: list[Word]) -> str:
    return _NEEDLESS_SPACE.sub("", " ".join(word.text for word in cue))


def _lines(cue: list[Word]) -> str:
    """Two lines break at the best pause, and of those, the one nearest the middle."""
    breaks = []
    for at in range(1, len(cue) if len(_text(cue)) > LINE_CHARS else 0):
        top, bottom = _text(cue[:at]), _text(cue[at:])
        if max(len(top), len(bottom)) <= LINE_CHARS:
            breaks.append((cut_rank(cue[at - 1].text, cue[at].text), -abs(len(top) - len(bottom)), f"{top}\n{bottom}"))
    return max(breaks)[2] if breaks else textwrap.fill(_text(cue), LINE_CHARS, break_on_hyphens=False)


def _times(cue: list[Word]) -> str:
    return f"{_clock(cue[0].start)} --> {_clock(cue[-1].end)}"


def _clock(seconds: float) -> str:
    ms = round(seconds * 1000)
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}.{ms % 1000:03}"
