"""Cuts a stream of text into the segments that a model speaks one at a time.

Words gather into a passage: a sentence, the turn's first clause, or as much as a segment may hold. The passage is
then cleaned and spelled out, and cut again if that has made it too long. Every decision is taken a word at a time
and looks only at words before it, so the pieces are the same however the text was split into pushes.
"""

import re
from collections import deque

from msgspec import Struct

from streamtts.contract.speech import ModelInfo
from streamtts.text.boundaries import best_cut, ends_sentence, has_pause, has_stop, starts_line
from streamtts.text.cleanup import LINK_TARGET, clean
from streamtts.text.english.spelling import punctuate, spell
from streamtts.text.lexer import Lexer, Token
from streamtts.text.patterns import Pattern

# The listener is waiting for the first segment, so it is shorter, and may end at a comma with enough on both sides.
FIRST_SEGMENT_CHARS = 110
FIRST_CLAUSE_CHARS = 24
FIRST_CLAUSE_REST_CHARS = 14

_SAYABLE = Pattern(r"[\p{L}\p{N}]")
_SEPARATOR = re.compile(r"[ \n]")
_LOOSE_SPACE = Pattern(r"\s++(?=[,.;:!?](?:\s|$))|(?<=\s)\s++")
_LINK_TARGET = Pattern(LINK_TARGET)
_GRAPHEMES = Pattern(r"\X")
# Tags of one kind replace each other: "<|emotion" of <|emotion:awe|>, "<|prosody:pitch" of <|prosody:pitch_low|>.
_TAG_KIND = Pattern(r"[^:]*+(?::[^_]*+(?=_))?")


class Written(Struct, frozen=True):
    """One of the caller's words, and what the model is given for it: "" for a tag or for markup."""

    text: str
    spoken: str


class Piece(Struct, frozen=True):
    """A segment. If `spoken` is empty there is nothing to say, and the model is skipped."""

    spoken: str
    words: tuple[Written, ...]


class _Part(Struct, frozen=True):
    """What is said for a token, after its gap. A long word has several parts; the later ones have no token."""

    token: Token | None
    spoken: str


class Segmenter:
    def __init__(self, info: ModelInfo) -> None:
        self._info = info
        self._lexer = Lexer(info.tags)
        self._leading_tag = Pattern(info.leading_tags) if info.leading_tags else None
        self._leading: dict[str, str] = {}
        self._first = True
        self._passage: list[Token] = []
        self._passage_chars = 0
        self._speech_at: int | None = None  # the passage's first word with something to say
        self._clause: tuple[int, int] | None = None  # words and characters up to the first segment's comma
        self._carried: deque[Token] = deque()  # read past a cut, and to be gathered again
        self._parts: deque[_Part] = deque()

    def push(self, text: str) -> None:
        self._lexer.push(text)

    def flush(self) -> None:
        """Ends a segment after the text pushed so far. More text may follow."""
        self._lexer.flush()

    @property
    def pending(self) -> bool:
        return bool(self._parts or self._passage or self._carried) or self._lexer.pending

    def pop(self) -> Piece | None:
        """The next finished piece. Raises SpeechError("unsupported_text") for a passage that the model cannot read."""
        while not self._parts:
            if token := self._carried.popleft() if self._carried else self._lexer.next():
                self._gather(token)
            elif not self._lexer.pass_flush():
                return None
            elif self._passage:
                self._close(len(self._passage))
        return self._next_piece()

    def _gather(self, token: Token) -> None:
        passage = self._passage
        ended = self._ends_sentence(token)
        passage.append(token)
        if ended:
            return self._close(len(passage) - 1, ends_line=starts_line(token))
        self._passage_chars += _size(token)
        if self._speech_at is None and not token.is_tag and _SAYABLE.search(token.text):
            self._speech_at = len(passage) - 1
        if self._ends_sentence(None):
            return self._close(len(passage))
        limit = self._info.max_segment_chars
        if self._first:
            limit = min(limit, FIRST_SEGMENT_CHARS)
            if self._clause and self._passage_chars - self._clause[1] >= FIRST_CLAUSE_REST_CHARS:
                return self._close(self._clause[0])
            # "March 3, 2025" has no pause in it.
            is_clause = has_pause(token.text) and not token.is_tag and not token.text[0].isdigit()
            if is_clause and not self._clause and self._passage_chars >= FIRST_CLAUSE_CHARS:
                self._clause = len(passage), self._passage_chars
        if self._passage_chars > limit:
            self._close(best_cut([token.text for token in passage], [_size(token) for token in passage], limit))

    def _ends_sentence(self, following: Token | None) -> bool | None:
        if self._speech_at is None:
            return False
        last = self._passage[-1]
        return ends_sentence(last, following, opens_line=self._speech_at == len(self._passage) - 1)

    def _close(self, count: int, *, ends_line: bool = False) -> None:
        """Turns the passage's first `count` words into parts."""
        tokens = self._passage[:count]
        self._carried.extendleft(reversed(self._passage[count:]))
        self._passage, self._passage_chars, self._speech_at, self._clause = [], 0, None, None
        text = clean("".join((token.gap or " ") + ("" if token.is_tag else token.text) for token in tokens))
        # Headings and list items have no full stop, but are said as if they had.
        if ends_line and (bare := text.rstrip()) and not has_stop(bare) and not has_pause(bare):
            text = f"{bare}.{text[len(bare) :]}"
        if self._info.letters_only:
            text = spell(text)
        for token, spoken in zip(tokens, _SEPARATOR.split(text)[1:], strict=True):
            gap = " " if token.gap or self._info.letters_only else ""
            if token.is_tag:
                self._parts.append(_Part(token, gap + token.text))
                continue
            head, *rest = _split(_tidy(gap + spoken.replace("\t", " ")), self._info.max_segment_chars // 2)
            self._parts.extend([_Part(token, head), *(_Part(None, part) for part in rest)])

    def _next_piece(self) -> Piece:
        prefix = self._repeated_tags()
        limit = self._info.max_segment_chars - len(prefix)
        parts: list[_Part] = []
        size = 0
        while self._parts and size <= limit * 5 // 4:
            parts.append(self._parts.popleft())
            size += len(parts[-1].spoken)
        if size > limit:
            count = best_cut([part.spoken.strip() for part in parts], [len(part.spoken) for part in parts], limit)
            self._parts.extendleft(reversed(parts[count:]))
            del parts[count:]

        words: list[Written] = []
        for part in parts:
            if part.token and part.token.is_tag:
                self._remember(part.token.text)
                words.append(Written(part.token.text, ""))
            elif part.token:
                words.append(Written(part.token.text, part.spoken.strip()))
            elif words:
                words[-1] = Written(words[-1].text, words[-1].spoken + part.spoken)
        if not any(_SAYABLE.search(part.spoken) for part in parts if not (part.token and part.token.is_tag)):
            return Piece("", tuple(words))
        self._first = False
        spoken = _tidy("".join(part.spoken for part in parts)).strip()
        return Piece(prefix + (punctuate(spoken) if self._info.letters_only else spoken), tuple(words))

    def _repeated_tags(self) -> str:
        """The tags in force, less those that the next piece replaces at its start."""
        tags = dict(self._leading)
        for part in self._parts:
            if not (part.token and part.token.is_tag):
                break
            tags.pop(_TAG_KIND.match(part.token.text)[0], None)
        return "".join(tags.values())

    def _remember(self, tag: str) -> None:
        if self._leading_tag and self._leading_tag.fullmatch(tag):
            self._leading[_TAG_KIND.match(tag)[0]] = tag
            while sum(map(len, self._leading.values())) > self._info.max_segment_chars // 2:
                del self._leading[next(iter(self._leading))]


def _size(token: Token) -> int:
    """A link's target is not read out, so it counts for little."""
    shown = _LINK_TARGET.sub("", token.text) if "](" in token.text else token.text
    return len(token.gap) + len(shown) + (len(token.text) - len(shown)) // 16


def _tidy(text: str) -> str:
    return _LOOSE_SPACE.sub("", text) if " " in text[1:] else text


def _split(spoken: str, limit: int) -> list[str]:
    """Parts of at most `limit` characters, cut before a space if there is one, else between graphemes."""
    parts = []
    while len(spoken) > limit:
        cut = spoken.rfind(" ", 1, limit)
        if cut < 0:
            *_, last = _GRAPHEMES.finditer(spoken, 0, limit + 1)
            cut = last.start() or limit
        parts.append(spoken[:cut])
        spoken = spoken[cut:]
    return [*parts, spoken]
