"""Reads text files as people save them. chardet tells their encoding."""

import re
from collections.abc import Sequence
from pathlib import Path

import chardet

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# The more code pages are allowed, the more text it takes to tell them apart, and a config may have one accent in all.
CONFIG_ENCODINGS = (*_UNICODE, "cp1252", "cp1251")
TEXT_ENCODINGS = (
    *CONFIG_ENCODINGS,
    *("cp1250", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "koi8-r", "cp932", "gb18030", "big5", "cp949"),
)
# A terminal's colour codes and DOS's Ctrl-Z would make chardet take text for binary.
_TEXT_CONTROLS = bytes.maketrans(b"\x1b\x1a", b"  ")


def read_text(path: Path, encodings: Sequence[str] = TEXT_ENCODINGS) -> str:
    """Raises ValueError, naming the file and the cause."""
    try:
        return decode_text(path.read_bytes(), encodings)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def decode_text(data: bytes, encodings: Sequence[str] = TEXT_ENCODINGS) -> str:
    """The text, with plain newlines and no byte order mark."""
    if data.startswith(b"{\\rtf"):  # TextEdit's default, and plain text to chardet
        raise ValueError("it is not plain text but text/rtf; save it as UTF-8 text")
    # Files that were joined end to end have a mark at each join, and DOS ended its files with Ctrl-Z.
    return re.sub(r"\r+\n|\r", "\n", data.decode(encoding_of(data, encodings)).replace("\ufeff", "").rstrip("\x1a"))


def encoding_of(data: bytes, encodings: Sequence[str] = TEXT_ENCODINGS) -> str:
    found = chardet.detect(data.translate(_TEXT_CONTROLS), max_bytes=len(data) + 1, include_encodings=encodings)
    if found["encoding"] is None:
        raise ValueError(f"it is not plain text but {found['mime_type']}; save it as UTF-8 text")
    return found["encoding"]
