"""Reads text files as people save them."""

import codecs
import re
from itertools import pairwise
from pathlib import Path

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_DOCUMENTS = {b"%PDF-": "a PDF", b"PK\x03\x04": "a Word or zip file", b"{\\rtf": "an RTF file"}
_BINARY = re.compile(r"[\x00-\x08\x0e-\x19]")
# Western text has accents here and there. Runs of them mean another code page: Cyrillic, Greek, Shift JIS.
_HIGH_RUN = re.compile(rb"[\xc0-\xff\x81-\x83]{4}")
_UTF8_PAIR = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")
_BLOCK_START = re.compile(r"\s*(?:[-*+•]\s|\d{1,3}[.)]\s|#{1,6}\s|[>|]|```|[-=*_]{3,}\s*$)")
_WRAP_COLUMNS = 40


def read_text(path: Path) -> str:
    """Raises ValueError, naming the file and the cause."""
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, returned with plain newlines and no byte order mark."""
    for signature, kind in _DOCUMENTS.items():
        if data.startswith(signature):
            raise ValueError(f"it is {kind}, not plain text; save it as UTF-8 text")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not valid {encoding.upper()}; save it as UTF-8 text") from error
    if _BINARY.search(text):
        raise ValueError("it holds binary data, not plain text; save it as UTF-8 text")
    # Files that were joined end to end have a mark at each join, and DOS ended its files with Ctrl-Z.
    return re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", "").rstrip("\x1a"))


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # UTF-16 without a mark shows in the zero halves of its spaces and Latin letters.
    even, odd = data[::2].count(0), data[1::2].count(0)
    if max(even, odd) > max(len(data) // 20, 4 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    try:
        data.decode()
    except UnicodeDecodeError:
        if _HIGH_RUN.search(data):
            raise ValueError("it is neither Unicode nor Windows-1252 text; save it as UTF-8 text") from None
        # Damaged UTF-8 is reported as that, not read as Windows-1252 gibberish.
        return "utf-8" if _UTF8_PAIR.search(data) else "windows-1252"
    return "utf-8"


def unwrap(text: str) -> str:
    """Joins hard-wrapped lines. Paragraphs, headings, list items and other lines that were ended on purpose stay."""
    return "\n\n".join(_unwrap_paragraph(paragraph.split("\n")) for paragraph in re.split(r"\n[^\S\n]*\n", text))


def _unwrap_paragraph(lines: list[str]) -> str:
    lines = [line.rstrip() for line in lines]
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
