"""Joins the lines of text that was wrapped to a margin, since a line break would end a segment."""

import re
import unicodedata
from itertools import pairwise

_BLOCK_START = re.compile(r"\s*(?:[-*+•]\s|\d{1,3}[.)]\s|#{1,6}\s|[>|]|```|[-=*_]{3,}\s*$)")
_WRAP_COLUMNS = 40
# What text that was taken from a PDF has between its pages, with their numbers, and within its words.
_PAGE_BREAK = re.compile(
    r"(?:\n[^\S\n]{0,200}(?:Page )?\d{1,4})?\s{0,200}\f\s{0,200}(?:(?:Page )?\d{1,4} ?\n\s{0,200})?"
)
_SOFT_HYPHEN = re.compile(r"(?<=[^\W\d])[\x02\xad\ufffe]\n?")
_HYPHENATED = re.compile(r"[^\W\d][\-\u2010¬]")
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


def unwrap(text: str) -> str:
    """Joins hard-wrapped lines. Paragraphs, headings, list items and other lines that were ended on purpose stay."""
    if "\f" in text:
        *pages, last = _PAGE_BREAK.split(text)
        text = "".join(page + ("\n\n" if page.endswith(tuple('.!?"”')) else "\n") for page in map(str.rstrip, pages))
        text += last
    text = _SOFT_HYPHEN.sub("", text.translate(_LIGATURES))
    return "\n\n".join(_unwrap_paragraph(paragraph.split("\n")) for paragraph in re.split(r"\n[^\S\n]*\n", text))


def _unwrap_paragraph(lines: list[str]) -> str:
    lines = [*map(str.rstrip, lines[:-1]), lines[-1]]  # more may follow the last line, so its spaces count
    width = max(_WRAP_COLUMNS, *map(len, lines))
    joined = [lines[0]]
    for above, line in pairwise(lines):
        words = line.split(maxsplit=1)
        # A line was wrapped if the next word would not have fitted on it, give or take a ragged margin.
        wrapped = words and above and (words[0][0].islower() or len(above) + 1 + len(words[0]) > width * 0.8)
        if not wrapped or _BLOCK_START.match(line) or above.startswith("#"):
            joined += ["\n", line]
        elif not _HYPHENATED.fullmatch(above[-2:]):
            joined += [" ", line.lstrip()]
        else:  # "wellknown" is spoken rightly, and "infor-mation" is not
            joined[-1:] = [joined[-1][:-1] if words[0][0].islower() else joined[-1], line.lstrip()]
    return "".join(joined)
