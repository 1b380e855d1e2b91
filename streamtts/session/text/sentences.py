"""Gathers tokens into sentences, and settles what is said for each token.

A "sentence" may also be a turn's first clause, or as much as a segment may hold. Every decision is taken a word at a
time and looks only at words before it, so the cuts are the same however the text was split into pushes.
"""

from collections import deque

from msgspec import Struct

from streamtts.link.speech import ModelInfo
from streamtts.session.text.boundaries import Boundaries, best_cut, has_pause, has_stop
from streamtts.session.text.cleanup import clean
from streamtts.session.text.english.alphabet import check_spelled
from streamtts.session.text.english.spelling import spell
from streamtts.session.text.patterns import Pattern
from streamtts.session.text.tokens import Break, Passage, Token

# The listener is waiting for the first segment, so it is shorter, and may end at a comma with enough on both sides.
FIRST_SEGMENT_CHARS = 110
FIRST_CLAUSE_CHARS = 24
FIRST_CLAUSE_REST_CHARS = 14
# Tokens that say nothing add no length, so their number has a bound of its own.
MAX_SILENT_TOKENS = 64

_SAYABLE = Pattern(r"[\p{L}\p{N}]")


class Sentence(Struct):
    """Each token's `spoken` is final, and starts with a space if one is wanted there."""

    tokens: list[Token]
    opens: Break


def has_speech(token: Token) -> bool:
    return not token.is_tag and bool(_SAYABLE.search(token.spoken))


class Sentences:
    def __init__(self, info: ModelInfo, language: str) -> None:
        self.ready: deque[Sentence] = deque()
        self.tokens: list[Token] = []  # of the sentence so far
        self.chars = 0
        self.has_speech = False
        self._info = info
        self._boundaries = Boundaries(language)
        self._first = True
        self._directed = False
        self._clause: tuple[int, int] | None = None  # tokens and characters up to the first segment's comma
        self._opens = Break.NONE

    def push(self, token: Token) -> None:
        is_word = bool(token.spoken) and not token.is_tag
        if is_word:
            token.opens = self._boundaries.break_before(token)
        if self.has_speech and (token.opens or (token.spoken and self._boundaries.ends_sentence(token.spoken))):
            self._close(len(self.tokens), add_stop=bool(token.opens))
        if is_word:
            self._boundaries.add(token, opens_sentence=not self.has_speech)
        self._append(token)
        self._directed = self._directed or (token.is_tag and token.written[0] == "[")
        if token.pause_s is not None or (is_word and self.has_speech and self._boundaries.ends_sentence(None)):
            self.flush()
        else:
            self._cut_if_long()

    def flush(self) -> None:
        """Ends the sentence here. A model that reads only letters mumbles unless it is given a final stop."""
        if self.tokens:
            self._close(len(self.tokens), add_stop=self._info.letters_only)

    def _append(self, token: Token) -> None:
        self.tokens.append(token)
        self.chars += _size(token)
        self.has_speech = self.has_speech or has_speech(token)

    def _cut_if_long(self) -> None:
        tokens, token, limit = self.tokens, self.tokens[-1], self._info.max_segment_chars
        # A direction such as [whisper] holds only within its segment, so its sentence is not cut short.
        if self._first and not self._directed:
            limit = min(limit, FIRST_SEGMENT_CHARS)
            if self._clause and self.chars - self._clause[1] >= FIRST_CLAUSE_REST_CHARS:
                self._close(self._clause[0])
                return
            # "March 3, 2025" has no pause in it.
            is_clause = has_speech(token) and has_pause(token.spoken) and not token.spoken[0].isdigit()
            if is_clause and not self._clause and self.chars >= FIRST_CLAUSE_CHARS:
                self._clause = len(tokens), self.chars
        if self.chars > limit:
            self._close(best_cut([each.spoken for each in tokens], [_size(each) for each in tokens], limit))
        elif not token.spoken and sum(not each.spoken for each in tokens) >= MAX_SILENT_TOKENS + self.chars:
            self._close(len(tokens))

    def _close(self, count: int, *, add_stop: bool = False) -> None:
        """Makes a sentence of the first `count` tokens. The rest start the next."""
        tokens, rest = self.tokens[:count], self.tokens[count:]
        self.tokens, self.chars, self.has_speech, self._clause = [], 0, False, None
        for token in rest:
            self._append(token)

        passage = Passage([token.gap + ("" if token.is_tag else token.spoken) for token in tokens])
        clean(passage)
        bare = passage.text.rstrip()
        stopped, paused = has_stop(bare), has_pause(bare)
        if self._info.letters_only:
            spell(passage)
            bare = passage.text.rstrip()
        # Headings and list items have no full stop, but are said as if they had.
        if add_stop and _SAYABLE.search(bare) and not has_stop(bare) and not paused:
            passage.replace([(len(bare), len(bare), ".")])
        for token, part in zip(tokens, passage.parts, strict=True):
            token.spoken = part.replace("\n", " ") + (token.written if token.is_tag else "")
            if self._info.letters_only:
                check_spelled(token)

        opens = max(self._opens, *(token.opens for token in tokens))
        self.ready.append(Sentence(tokens, opens))
        if any(map(has_speech, tokens)):
            self._first, self._opens = False, Break.SENTENCE if stopped else Break.NONE
        else:
            self._opens = opens


def _size(token: Token) -> int:
    return len(token.gap) + len(token.spoken) if token.spoken else 0
