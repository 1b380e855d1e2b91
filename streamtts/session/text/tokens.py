"""Tokens, which pair what was written with what is said for it, and the rewriting of several at once."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from itertools import accumulate, pairwise

from msgspec import Struct

from streamtts.session.text.patterns import Match, Pattern


class Break(IntEnum):
    """How far a token stands from the text before it."""

    NONE = 0
    SENTENCE = 1
    LINE = 2
    PARAGRAPH = 3
    SECTION = 4


class Token(Struct, kw_only=True):
    """One of the caller's words, or a tag. Each pass rewrites `spoken`, and none touches `written`."""

    written: str
    spoken: str = ""
    # The white space before it: "", " " or "\n".
    gap: str = ""
    opens: Break = Break.NONE
    # One of the model's own tags, which reaches it as written.
    is_tag: bool = False
    # The silence that the token asks for.
    pause_s: float | None = None
    # The voice that it describes, on a model that takes one in brackets before the text.
    description: str = ""
    # The speed or the volume that it sets for what follows.
    speed: float | None = None
    volume: float | None = None

    @property
    def ends_segment(self) -> bool:
        return self.pause_s is not None or self.speed is not None or self.volume is not None


class Rules:
    """Substitutions that run in order."""

    def __init__(self, rules: Iterable[tuple[str, str | Callable[[Match], str]]]) -> None:
        self.rules = [(Pattern(f"(?V1){source}"), replacement) for source, replacement in rules]


class Passage:
    """Several tokens' text as one string, so that a rule can look across words. Each token keeps its part."""

    def __init__(self, parts: Sequence[str]) -> None:
        self.text = "".join(parts)
        self._edges = list(accumulate(map(len, parts[:-1])))

    @property
    def parts(self) -> list[str]:
        return [self.text[start:end] for start, end in pairwise([0, *self._edges, len(self.text)])]

    def rewrite(self, rules: Rules) -> None:
        for pattern, new in rules.rules:
            if first := pattern.search(self.text):
                matches = pattern.finditer(self.text, first.start())
                self.replace((m.start(), m.end(), new(m) if callable(new) else m.expand(new)) for m in matches)

    def replace(self, edits: Iterable[tuple[int, int, str]]) -> None:
        """Each edit is a start, an end and new text. They come in order, and do not overlap."""
        kept: list[str] = []
        edges, index, done, shift = self._edges, 0, 0, 0
        for start, end, new in edits:
            while index < len(edges) and (edge := edges[index]) < end:
                if edge > start:  # an edit that spans tokens shares its words out in proportion
                    space = new.find(" ", len(new) * (edge - start) // (end - start))
                    edge = start + (space if space >= 0 else len(new))
                edges[index] = edge + shift
                index += 1
            kept += self.text[done:start], new
            done, shift = end, shift + len(new) - (end - start)
        edges[index:] = [edge + shift for edge in edges[index:]]
        self.text = "".join(kept) + self.text[done:]
