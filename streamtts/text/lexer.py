"""Splits pushed text into the caller's words. A word comes out only once no later text can change it."""

from collections import deque

from msgspec import Struct

from streamtts.text.patterns import Pattern

MAX_WORD_CHARS = 512
MAX_TAG_CHARS = 96
_LOOKAHEAD_CHARS = MAX_WORD_CHARS + MAX_TAG_CHARS + 1

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
IDEOGRAPHS = r"\p{Han}\p{Hiragana}\p{Katakana}"
_STOPS = "。｡！？，、；：।॥؟۔"
_OPENERS = "「『（【《〈"
_TRAILER = rf"[{_STOPS}\p{{M}}\p{{Pe}}\p{{Pf}}ー….,!?*_]*+"
_WORD = Pattern(
    rf"[{_OPENERS}\p{{Ps}}\p{{Pi}}*_]*+"
    rf"(?:[{IDEOGRAPHS}]{_TRAILER}|[^\s{IDEOGRAPHS}{_STOPS}{_OPENERS}]*+(?:[{_STOPS}]{_TRAILER})?)"
)
_SPACE = Pattern(r"\s*+")
_LINE_BREAK = Pattern(r"[\n\r\v\f\x85\u2028\u2029]")
_TAG_OPENER = Pattern(r"[<\[({]")


class Token(Struct, frozen=True):
    """A word as written, or one of the model's inline tags. `gap` is what precedes it: "", " " or a line break."""

    text: str
    gap: str
    is_tag: bool = False
    after_blank_line: bool = False


class Lexer:
    def __init__(self, tags: str | None) -> None:
        # A Markdown link's label and a ticked task box are not tags, whatever the model's tags look like.
        self._tags = Pattern(rf"(?:{tags})(?<!\[[xX]\])(?!(?<=\])\()") if tags else None
        self._pushes: deque[str | None] = deque()  # None marks a flush
        self._text = ""
        self._at = 0
        self._gap = "\n"
        self._breaks = ""  # the gap's first line breaks

    def push(self, text: str) -> None:
        if text:
            self._pushes.append(text)

    def flush(self) -> None:
        if not self._pushes or self._pushes[-1] is not None:
            self._pushes.append(None)

    @property
    def pending(self) -> bool:
        return self._at < len(self._text) or any(self._pushes)

    def next(self) -> Token | None:
        """None means that more text is needed, or that a flush has been reached: `pass_flush` tells which."""
        self._skip_space()
        text, start = self._text, self._at
        # Nothing before a flush can grow, so there the end of the text is as good as a space.
        growing = not self._pushes or self._pushes[0] is not None
        word = _WORD.match(text, start, start + MAX_WORD_CHARS)
        end, is_tag = word.end(), False
        if end == start or (growing and end == len(text)):
            return None
        if self._tags and not word[0].isalnum():
            for opener in _TAG_OPENER.finditer(text, start, end):
                at = opener.start()
                may_grow = growing and at + MAX_TAG_CHARS > len(text)
                if tag := self._tags.match(text, at, at + MAX_TAG_CHARS, partial=may_grow):
                    if may_grow and tag.end() == len(text):
                        return None
                    end, is_tag = (tag.end(), True) if at == start else (at, False)
                    break
        token = Token(text[start:end], self._gap, is_tag, len(self._breaks.replace("\r\n", "\n")) > 1)
        self._at, self._gap, self._breaks = end, "", ""
        return token

    def pass_flush(self) -> bool:
        """After `next` has returned None: steps over the flush that stopped it, if one did."""
        if not self._pushes:
            return False
        self._pushes.popleft()
        return True

    def _skip_space(self) -> None:
        """Stops at a word, with all of it in view that has been pushed."""
        while True:
            if len(self._text) - self._at < _LOOKAHEAD_CHARS and self._pushes and self._pushes[0]:
                self._text = self._text[self._at :] + (self._pushes.popleft() or "")
                self._at = 0
                continue
            end = _SPACE.match(self._text, self._at).end()
            if end == self._at:
                return
            self._breaks = (self._breaks + "".join(_LINE_BREAK.findall(self._text, self._at, end)))[:3]
            self._gap = "\n" if self._gap == "\n" or self._breaks else " "
            self._at = end
