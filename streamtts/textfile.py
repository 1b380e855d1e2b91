"""Reads text files as people save them. chardet tells their encoding."""

import codecs
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import chardet

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# The more code pages are allowed, the more text it takes to tell them apart, and a config may have one accent in all.
CONFIG_ENCODINGS = (*_UNICODE, "cp1252", "cp1251")
TEXT_ENCODINGS = (
    *CONFIG_ENCODINGS,
    *("cp1250", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "koi8-r", "cp932", "gb18030", "big5", "cp949"),
)


def read_text(path: Path, encodings: Sequence[str] = TEXT_ENCODINGS) -> str:
    """Raises ValueError, naming the file and the cause."""
    try:
        return decode_text(path.read_bytes(), encodings)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def decode_text(data: bytes, encodings: Sequence[str] = TEXT_ENCODINGS) -> str:
    return "".join(decode_blocks([data.replace(b"\r\r\n", b"\r\n")], encodings))


def decode_blocks(blocks: Iterable[bytes], encodings: Sequence[str] = TEXT_ENCODINGS) -> Iterator[str]:
    """The text as it comes, with plain newlines and no byte order marks. The first block tells the encoding."""
    blocks = iter(blocks)
    first = next(blocks, b"")
    found = chardet.detect(first, max_bytes=len(first) + 1, include_encodings=encodings)
    encoding = "utf-8" if first.isascii() and b"\0" not in first else found["encoding"]  # later blocks may not be ASCII
    if encoding is None:
        raise ValueError(f"it is not plain text but {found['mime_type']}; save it as UTF-8 text")
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    for block in chain([first], blocks):
        yield decoder.decode(block).replace("\ufeff", "")
    yield decoder.decode(b"", final=True)
