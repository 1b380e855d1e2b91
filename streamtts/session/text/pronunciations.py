"""Replaces whole words and phrases with what the operator or the caller wants said for them."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping

from streamtts.session.text.lexer import IDEOGRAPHS
from streamtts.session.text.patterns import Pattern
from streamtts.session.text.tokens import Break, Passage, Token

# These bound the work on one run of words, however the entries overlap or repeat.
_MAX_HELD_CHARS = 200
_MAX_REPLACEMENTS = 16

# A match starts and ends on one of these. An apostrophe binds, except in a possessive: "Don" is not in "don't".
_LETTERS = rf"[\p{{L}}\p{{M}}\p{{N}}--{IDEOGRAPHS}]++"
_ATOM = Pattern(rf"(?V1){_LETTERS}(?:'(?=t\b){_LETTERS})?|\S")
_SAME = str.maketrans("’‑", "'-")


class Lexicon:
    """An entry in lower case matches any case. One with a capital matches only as it is written."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        self._entries = {_plain(written): " ".join(spoken.split()) for written, spoken in entries.items()}
        self._sorted = sorted(written.lower() for written in self._entries)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def get(self, phrase: str) -> str | None:
        return self._entries.get(phrase, self._entries.get(phrase.lower()))

    def has_longer(self, phrase: str) -> bool:
        """Whether an entry starts with the phrase and goes on."""
        phrase = phrase.lower()
        index = bisect_left(self._sorted, phrase + "\0")
        return index < len(self._sorted) and self._sorted[index].startswith(phrase)


class Pronouncer:
    """Holds tokens back only while they may be the start of a phrase. Earlier lexicons win."""

    def __init__(self, *lexicons: Lexicon) -> None:
        self._lexicons = [lexicon for lexicon in lexicons if lexicon]
        self.held: list[Token] = []

    def push(self, token: Token) -> list[Token]:
        if not self._lexicons:
            return [token]
        if token.is_tag or not token.spoken:
            return [*self.flush(), token]
        ready = self.flush() if token.opens > Break.NONE else []
        self.held.append(token)
        text = self._passage().text.translate(_SAME)
        may_go_on = len(text) < _MAX_HELD_CHARS and any(
            lexicon.has_longer(text[atom.start() :]) for atom in _ATOM.finditer(text) for lexicon in self._lexicons
        )
        return ready if may_go_on else ready + self.flush()

    def flush(self) -> list[Token]:
        passage, tokens, self.held = self._passage(), self.held, []
        if edits := list(self._matches(passage.text.translate(_SAME)))[:_MAX_REPLACEMENTS]:
            passage.replace(edits)
            for token, part in zip(tokens, passage.parts, strict=True):
                token.spoken = part.removeprefix(" ")
        return tokens

    def _passage(self) -> Passage:
        return Passage([" " * bool(token.gap) + token.spoken for token in self.held])

    def _matches(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The longest entry at each place, from left to right."""
        atoms, done = [atom.span() for atom in _ATOM.finditer(text)], 0
        for index, (start, _) in enumerate(atoms):
            if start < done:
                continue
            best = None
            for _, end in atoms[index:]:
                phrase = text[start:end]
                for lexicon in reversed(self._lexicons):
                    if (spoken := lexicon.get(phrase)) is not None:
                        best, done = (start, end, spoken), end
                if not any(lexicon.has_longer(phrase) for lexicon in self._lexicons):
                    break
            if best:
                yield best


def _plain(phrase: str) -> str:
    return " ".join(phrase.translate(_SAME).split())
