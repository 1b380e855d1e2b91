"""Splits pushed text into tokens. A token comes out only once no later text can change it."""

import re
from collections import deque
from enum import Enum

from streamtts.session.text.boundaries import GLUED_SENTENCE, LIST_MARKER
from streamtts.session.text.hidden import MAX_CLOSER_CHARS, MAX_ENCLOSED_CHARS, Hidden, drop_unopened_reasoning
from streamtts.session.text.markup import Markup
from streamtts.session.text.patterns import Pattern
from streamtts.session.text.pushes import enqueue
from streamtts.session.text.tokens import Break, Token

MAX_WORD_CHARS = 512
# A tag that is still open this far into its word is ordinary text.
WINDOW_CHARS = 1024
_MAX_SPACE_CHARS = 2048

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
IDEOGRAPHS = r"\p{Han}\p{Hiragana}\p{Katakana}"
# Marks that end a word with no space after them. The full-width full stop is also a decimal point.
_STOPS = r"[\p{Sentence_Terminal}，、；：--.!?．․]"
_OPENERS = "「『（【《〈"
_TRAILER = rf"[{_STOPS}\p{{M}}\p{{Pe}}\p{{Pf}}ー…．.,!?*_]*+"
_WORD = Pattern(
    rf"(?V1)[{_OPENERS}\p{{Ps}}\p{{Pi}}*_]*+"
    rf"(?:[{IDEOGRAPHS}]{_TRAILER}|[^\s{IDEOGRAPHS}{_STOPS}{_OPENERS}]*+(?:{_STOPS}{_TRAILER})?)"
)
# Most words are of this kind, and need none of the search for markup.
_PLAIN_WORD = re.compile(r"[A-Za-z']{1,40}+[,.!?]?(?=[ \n]|\Z)")
_SPACE = re.compile(r"[^\S\x1c-\x1f]++")
_LINE_BREAK = Pattern(r"[\n\r\v\f\x85\u2028\u2029]")
# Markup leaves a space where it stood, which is wanted only between two words.
_LOOSE_SPACE = Pattern(r"(?<=^|[\p{Ps}\p{Pi}\s]|^\")\s++|\s++(?=$|[,.;:!?'’\"\p{Pe}\p{Pf}])")
# "(A young woman) Hello", but not a list's "(a)" or "(iii)", a whole sentence in brackets, or the turn's only words.
_DESCRIPTION = Pattern(r"([(（](?![a-z]\)|[ivx]++\))(\p{L}[^()（）\n]{0,199}+)(?<![.!?。])[)）])\s*+[^\s.,;:!?]")
_HEADING = Pattern(r"#{1,6}")
_UNFINISHED = Pattern(rf"(?rV1)[\p{{L}}\p{{M}}\p{{N}}\p{{Sc}}--{IDEOGRAPHS}]['’\-]?|\d[.,:/]")


class Halt(Enum):
    """A place in the text where the caller wants what came before it to be spoken."""

    STALL = 1  # a timeout, at which a word or tag that has not been seen to end still waits
    CUT = 2  # a timeout
    FLUSH = 3
    END = 4  # only here does a hidden block stop waiting for its closing tag


class Lexer:
    def __init__(self, markup: Markup, *, may_describe: bool) -> None:
        self._markup = markup
        self._may_describe = may_describe
        self._pushes: deque[str | Halt] = deque()
        self._text = ""
        self._at = 0
        self._gap = "\n"
        self._line_breaks = ""  # the gap's first few
        self._in_heading = False
        self._closer: Pattern | None = None  # of the hidden block that is being passed over
        self._has_text = False
        # Whether `next` last stopped inside a tag.
        self.in_tag = False

    def push(self, item: str | Halt) -> None:
        if isinstance(item, str) and not self._has_text and item and not item.isspace():
            self._has_text, item = True, drop_unopened_reasoning(item)
        if item:
            enqueue(self._pushes, item)

    @property
    def pending(self) -> bool:
        return (self._at < len(self._text) and not self._closer) or any(isinstance(item, str) for item in self._pushes)

    @property
    def has_gap(self) -> bool:
        """Whether white space has followed the last token."""
        return bool(self._gap)

    @property
    def in_word(self) -> bool:
        """Whether the text so far ends in a word or a number that may go on."""
        return bool(_UNFINISHED.match(self._text, self._at))

    def next(self) -> Token | Halt | None:
        """None means that more text is needed. A token with nothing written stands for work done on what is unsaid."""
        halt = self._fill() if self._pushes else None
        if self._closer:
            return self._skip_hidden(self._closer, halt)
        if self._skip_space() == _MAX_SPACE_CHARS:
            return Token(written="")
        text, at = self._text, self._at
        self.in_tag = False
        if at == len(text):
            token = None
        elif (plain := _PLAIN_WORD.match(text, at)) and (plain.end() < len(text) or not halt):
            token = Token(written=plain[0], spoken=plain[0]) if plain.end() < len(text) else None
        else:
            token = self._read(text[at : at + WINDOW_CHARS], halt)
        if self._closer:
            return self._skip_hidden(self._closer, halt)
        if token:
            self._place(token)
        elif halt:
            self._pushes.popleft()
        return token or halt

    def _fill(self) -> Halt | None:
        """Brings as much text into view as any token depends on. Returns the halt that follows it, if one does."""
        pushes, added = self._pushes, []
        wanted = _MAX_SPACE_CHARS + MAX_ENCLOSED_CHARS - (len(self._text) - self._at)
        while wanted > 0 and pushes and isinstance(text := pushes[0], str):
            added.append(text)
            wanted -= len(text)
            pushes.popleft()
        if added:
            self._text, self._at = "".join([self._text[self._at :], *added]), 0
        return pushes[0] if wanted > 0 and pushes and isinstance(pushes[0], Halt) else None

    def _skip_space(self) -> int:
        if not (match := _SPACE.match(self._text, self._at, self._at + _MAX_SPACE_CHARS)):
            return 0
        if (space := match[0]) != " ":
            self._line_breaks = (self._line_breaks + "".join(_LINE_BREAK.findall(space)))[:3]
        self._gap = "\n" if self._gap == "\n" or self._line_breaks else " "
        self._at += len(space)
        return len(space)

    def _read(self, window: str, halt: Halt | None) -> Token | None:
        """The token that starts `window`: a tag that stands alone, or a word with any markup that touches it."""
        growing = len(window) < WINDOW_CHARS and halt in (None, Halt.STALL)
        if self._may_describe and (opening := _DESCRIPTION.match(window, partial=growing)):
            return None if opening.partial else Token(written=opening[1], description=opening[2].strip())
        at, spoken = 0, ""
        while at < MAX_WORD_CHARS:
            end = _WORD.match(window, at, MAX_WORD_CHARS).end()
            mark, meaning = self._markup.find(window, at, end, growing=growing, opens_line=self._gap == "\n")
            if growing and (mark.end() if mark else end) == len(window):
                self.in_tag = bool(mark and mark.partial and mark[0][0] in "<[")
                return None
            end = mark.start() if mark else end
            if at == 0 and (glued := GLUED_SENTENCE.match(window, 0, end)):
                return Token(written=glued[0], spoken=glued[0] + " ")
            if mark and end == 0 and not isinstance(meaning, str):
                return self._hide(mark[0], meaning, halt) if isinstance(meaning, Hidden) else meaning
            spoken, at = spoken + window[at:end], end
            if not (mark and isinstance(meaning, str)):
                break
            spoken, at = spoken + meaning, mark.end()
        written = window[:at]
        return Token(written=written, spoken=spoken if spoken == written else _LOOSE_SPACE.sub("", spoken))

    def _hide(self, opener: str, block: Hidden, halt: Halt | None) -> Token | None:
        if block.is_certain or block.closer.search(self._text, self._at, self._at + MAX_ENCLOSED_CHARS):
            self._closer, self._at, self._gap = block.closer, self._at + len(opener), self._gap or " "
            return None
        may_close = len(self._text) - self._at < MAX_ENCLOSED_CHARS and halt is not Halt.END
        return None if may_close else Token(written=opener)

    def _skip_hidden(self, closer: Pattern, halt: Halt | None) -> Token | Halt | None:
        stop = min(len(self._text), self._at + MAX_ENCLOSED_CHARS)
        if found := closer.search(self._text, self._at, stop):
            self._closer, self._at = None, found.end()
            return Token(written="")
        self._at = max(self._at, stop - MAX_CLOSER_CHARS)
        if stop < len(self._text) or (self._pushes and not halt):
            return Token(written="")
        if halt:
            self._pushes.popleft()
        return halt

    def _place(self, token: Token) -> None:
        """Steps past the token, and tells it what lay before it."""
        token.gap = self._gap
        if self._line_breaks:
            token.opens = max(token.opens, self._break_before(token))
        if token.gap == "\n":
            self._in_heading = bool(_HEADING.fullmatch(token.written))
        self._at += len(token.written)
        self._gap = self._line_breaks = ""
        self._may_describe = self._may_describe and not (token.spoken or token.description)

    def _break_before(self, token: Token) -> Break:
        blank_line = len(self._line_breaks.replace("\r\n", "\n")) > 1
        if blank_line or self._in_heading or _HEADING.fullmatch(token.written):
            return Break.PARAGRAPH
        # A line that starts in lower case is taken for the rest of a wrapped one.
        return Break.NONE if token.written[0].islower() and not LIST_MARKER.fullmatch(token.written) else Break.LINE
