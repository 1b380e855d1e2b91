"""Joins the lines of text that was wrapped to a margin, since a line break would end a segment."""

import re
from itertools import pairwise

_BLOCK_START = re.compile(r"\s*(?:[-*+•]\s|\d{1,3}[.)]\s|#{1,6}\s|[>|]|```|[-=*_]{3,}\s*$)")
_WRAP_COLUMNS = 40


def unwrap(text: str) -> str:
    """Joins hard-wrapped lines. Paragraphs, headings, list items and other lines that were ended on purpose stay."""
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
        else:
            joined += ["" if above[-1] == "-" and above[-2:-1].isalpha() else " ", line.lstrip()]
    return "".join(joined)
