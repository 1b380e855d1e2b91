"""Regular expressions with Unicode properties, for use on the event loop."""

from collections.abc import Iterable
from functools import partial
from typing import TypeAlias

import regex

Match: TypeAlias = regex.Match


class Pattern:
    """By default `regex` gives up the GIL for every match, and must then queue for it behind the engine's thread."""

    def __init__(self, source: str) -> None:
        compiled = regex.compile(source)
        self.match = partial(compiled.match, concurrent=False)
        self.fullmatch = partial(compiled.fullmatch, concurrent=False)
        self.search = partial(compiled.search, concurrent=False)
        self.finditer = partial(compiled.finditer, concurrent=False)
        self.findall = partial(compiled.findall, concurrent=False)
        self.sub = partial(compiled.sub, concurrent=False)


def any_of(words: Iterable[str]) -> str:
    """An expression for any of `words`, the longest first."""
    return f"(?:{'|'.join(regex.escape(word) for word in sorted(words, key=len, reverse=True))})"
