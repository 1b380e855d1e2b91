"""The one form that every file is read into: chapters of paragraphs, as text to send in a turn."""

from collections.abc import Sequence
from typing import NamedTuple

# Of a file that needs a parser, or of the markup that it unpacks to. Ten novels are about 10 MB.
MAX_MARKUP_BYTES = 32 << 20
MAX_TITLE_CHARS = 80


class Paragraph(NamedTuple):
    text: str
    level: int = 0  # of a heading, from 1


class Chapter(NamedTuple):
    title: str
    paragraphs: list[str]


class Document(NamedTuple):
    chapters: list[Chapter]
    title: str = ""
    author: str = ""
    cover: bytes = b""


def chapters_of(paragraphs: Sequence[Paragraph]) -> list[Chapter]:
    """A chapter starts at each heading of level 1 or 2, or of the top level in use, unless it follows a heading."""
    deepest = max(2, min((paragraph.level for paragraph in paragraphs if paragraph.level), default=0))
    chapters: list[Chapter] = []
    has_body = False
    for text, level in paragraphs:
        if not chapters or (has_body and 0 < level <= deepest):
            title = " ".join(text.lstrip("#- ").split())
            chapters.append(Chapter(title[:MAX_TITLE_CHARS] if level or len(title) <= MAX_TITLE_CHARS else "", []))
            has_body = False
        chapters[-1].paragraphs.append(text)
        has_body = has_body or not level
    return chapters


def check_size(markup_bytes: int) -> None:
    if markup_bytes > MAX_MARKUP_BYTES:
        raise ValueError(f"it holds over {MAX_MARKUP_BYTES >> 20} MB of text and markup, which is the limit")
