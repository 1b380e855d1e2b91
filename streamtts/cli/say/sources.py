"""The text to speak: whole from an argument or files, or piece by piece from a pipe."""

import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from streamtts.session.text.wrapping import unwrap
from streamtts.textfile import decode_blocks, decode_text, read_text

STDIN = Path("-")
# As much of a stream as is held back to tell its encoding by, when no character's end is in sight. It counts from the
# first byte that is not ASCII, since a block may end in the middle of that very character.
SAMPLE_BYTES = 64
_ASCII = bytes(range(1, 128))


def read_source(text: str | None, files: list[Path] | None) -> str | Iterator[str]:
    if text is None:
        if not files and sys.stdin.isatty():
            raise ValueError("there is no text to speak: give some, or --file, or a pipe")
        files = files or [STDIN]
        if files == [STDIN] and not stat.S_ISREG(os.fstat(0).st_mode):
            # Not sys.stdin, whose lock a waiting thread would still hold at exit.
            return map(unwrap, decode_blocks(iter(lambda: os.read(0, 1 << 16), b"")))
        texts = [decode_text(sys.stdin.buffer.read()) if file == STDIN else read_text(file) for file in files]
        text = "\n\n".join(map(unwrap, texts))
    if not text.strip():
        raise ValueError("there is no text to speak")
    return text
