"""Regular expressions with Unicode properties, for use on the event loop."""

from collections.abc import Callable, Iterable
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


class Rules:
    """Substitutions that run in order."""

    def __init__(self, rules: Iterable[tuple[str, str | Callable[[Match], str]]]) -> None:
        self._rules = [(Pattern(f"(?V1){source}"), replacement) for source, replacement in rules]

    def apply(self, text: str) -> str:
        for pattern, replacement in self._rules:
            text = pattern.sub(replacement, text)
        return text
