"""Writing a file whole or not at all."""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

STDOUT = Path("/dev/stdout")


def is_stream(path: Path) -> bool:
    """A pipe or a device must be written to, never replaced. So must standard output, even when it is a file."""
    return path == STDOUT or (path.exists() and not path.is_file())


@contextlib.contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """A seekable file, which appears at `path` only when the block ends without an exception.

    Until then it lies beside `path`, or in the folder `scratch`, which must be on the same disk.
    """
    if is_stream(path):
        with open(os.dup(1) if path == STDOUT else path, "wb") as stream, tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            shutil.copyfileobj(file, stream)
        return
    partial = (scratch or path.resolve().parent) / f".streamtts-{secrets.token_hex(8)}.part"
    try:
        with partial.open("xb+") as file:
            yield file
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path.resolve())
    except OSError as error:
        if error.filename == str(partial):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)
