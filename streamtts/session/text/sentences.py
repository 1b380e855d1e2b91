"""Gathers tokens into sentences, and settles what is said for each token.

A "sentence" may also be a turn's first clause, or as much as a segment may hold. Every decision is taken a word at a
time and looks only at words before it, so the cuts are the same however the text was split into pushes.
"""

from bisect import bisect_right
from collections import deque
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

from streamtts.link.speech import ModelInfo, text_weight
from streamtts.session.text.boundaries import CONNECTIVE, Boundaries, best_cut, has_pause, has_stop
from streamtts.session.text.cleanup import clean, unsettled_from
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

# A live sentence has been spoken as far as it has come, so it cannot be cut further back. As shares of the model's
# limit: from here on it ends at a comma, from here before a word such as "and", and here at the latest.
LIVE_PAUSE_SHARE, LIVE_CONNECTIVE_SHARE, LIVE_LIMIT_SHARE = 0.6, 0.75, 0.9

# No later word changes what is said for one of these.
_SETTLED = Pattern(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}'’\-]*+[,，、]?")
_SAYABLE = Pattern(r"[\p{L}\p{N}]")


class Sentence(Struct):
    """Each token's `spoken` is final, and starts with a space if one is wanted there."""

    tokens: list[Token]
    opens: Break


def has_speech(token: Token) -> bool:
    return not token.is_tag and bool(_SAYABLE.search(token.spoken))


class Sentences:
    def __init__(self, info: ModelInfo, language: str, *, spell_out: bool, live: bool) -> None:
        self.ready: deque[Sentence] = deque()
        self.tokens: list[Token] = []  # of the sentence so far
        self.chars = 0
        self.has_speech = False
        # Whether the sentence so far is being spoken as it grows, or is cut as if it were.
        self.is_live = self._always_live = live
        self._info, self._spells = info, spell_out or info.letters_only
        self._weight = 0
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
        elif self.is_live and self.has_speech and self._ends_live_sentence(token):
            self._close(len(self.tokens))
        if is_word:
            self._boundaries.add(token, opens_sentence=not self.has_speech)
        self._append(token)
        self._directed = self._directed or (token.is_tag and token.written[0] == "[")
        if token.ends_segment or (is_word and self.has_speech and self._boundaries.ends_sentence(None)):
            self.flush()
        else:
            self._cut_if_long()

    def flush(self) -> None:
        """Ends the sentence here. A model that reads only letters mumbles unless it is given a final stop."""
        if self.tokens:
            self._close(len(self.tokens), add_stop=self._info.letters_only)

    def draft(self) -> tuple[Sentence, bool] | None:
        """The sentence up to its last settled word, and whether that is the last token so far.

        None if it has no such word, or cannot be live. The rules that spell numbers out look too far ahead for that.
        """
        if self._spells or self._weight > LIVE_LIMIT_SHARE * self._info.max_segment_chars:
            return None
        parts = [token.gap + ("" if token.is_tag else token.spoken) for token in self.tokens]
        count = bisect_right(list(accumulate(map(len, parts))), unsettled_from("".join(parts)))
        while count and not _SETTLED.fullmatch(parts[count - 1].lstrip()):
            count -= 1
        if not count:
            return None
        tokens = [replace(token) for token in self.tokens[:count]]
        self._settle(tokens, add_stop=False)
        return Sentence(tokens, self._break_before(tokens)), count == len(self.tokens)

    def _ends_live_sentence(self, following: Token) -> bool:
        share = self._weight / self._info.max_segment_chars
        return (
            share + _weight(following) / self._info.max_segment_chars > LIVE_LIMIT_SHARE
            or (share > LIVE_CONNECTIVE_SHARE and bool(CONNECTIVE.fullmatch(following.spoken)))
            or (share > LIVE_PAUSE_SHARE and has_pause(self.tokens[-1].spoken))
        )

    def _append(self, token: Token) -> None:
        self._weight += _weight(token)
        self.tokens.append(token)
        self.chars += _size(token)
        self.has_speech = self.has_speech or has_speech(token)

    def _cut_if_long(self) -> None:
        tokens, token, limit = self.tokens, self.tokens[-1], self._info.max_segment_chars
        # A direction such as [whisper] holds only within its segment, so its sentence is not cut short.
        if self._first and not self._directed and not self.is_live:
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
        self.is_live, self._weight = self._always_live, 0
        for token in rest:
            self._append(token)
        stopped, opens = self._settle(tokens, add_stop=add_stop), self._break_before(tokens)
        self.ready.append(Sentence(tokens, opens))
        if any(map(has_speech, tokens)):
            self._first, self._opens = False, Break.SENTENCE if stopped else Break.NONE
        else:
            self._opens = opens

    def _settle(self, tokens: list[Token], *, add_stop: bool) -> bool:
        """Makes each token's `spoken` final. Returns whether they were written with a stop at the end."""
        passage = Passage([token.gap + ("" if token.is_tag else token.spoken) for token in tokens])
        clean(passage)
        bare = passage.text.rstrip()
        stopped, paused = has_stop(bare), has_pause(bare)
        if self._spells:
            spell(passage, letters_only=self._info.letters_only)
            bare = passage.text.rstrip()
        # Headings and list items have no full stop, but are said as if they had.
        if add_stop and _SAYABLE.search(bare) and not has_stop(bare) and not paused:
            passage.replace([(len(bare), len(bare), ".")])
        for token, part in zip(tokens, passage.parts, strict=True):
            token.spoken = part.replace("\n", " ") + (token.written if token.is_tag else "")
            if self._info.letters_only:
                check_spelled(token)
        return stopped

    def _break_before(self, tokens: list[Token]) -> Break:
        return max(self._opens, *(token.opens for token in tokens))


def _size(token: Token) -> int:
    return len(token.gap) + len(token.spoken) if token.spoken else 0


def _weight(token: Token) -> int:
    return len(token.gap) + text_weight(token.spoken) if token.spoken else 0
