"""Saving audio as it arrives."""

import os
import secrets
import shutil
import struct
import tempfile
from pathlib import Path
from typing import Self

from streamtts_client.messages import SAMPLE_BYTES, Encoding

FORMAT_TAGS = {"pcm_s16le": 1, "pcm_f32le": 3, "alaw": 6, "mulaw": 7}
MAX_DATA_BYTES = 2**32 - 64


class WavWriter:
    """A mono WAV file with true sizes. It appears at `path` only when the `with` block ends without an exception."""

    def __init__(self, path: str | os.PathLike[str], sample_rate: int, encoding: Encoding = "pcm_s16le") -> None:
        self._path = Path(path)
        self._sample_rate = sample_rate
        self._encoding = encoding
        self._data_bytes = 0

    def __enter__(self) -> Self:
        # A pipe or a device must be written to, never replaced. So must standard output, even when it is a file.
        is_stdout = self._path == Path("/dev/stdout")
        special = is_stdout or (self._path.exists() and not self._path.is_file())
        self._stream = open(os.dup(1) if is_stdout else self._path, "wb") if special else None
        folder = Path(tempfile.gettempdir()) if special else self._path.resolve().parent
        self._partial = folder / f".streamtts-{secrets.token_hex(8)}.part"
        try:
            self._file = self._partial.open("xb+")
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        self._file.write(self._header())
        return self

    def write(self, audio: bytes) -> None:
        if self._data_bytes + len(audio) > MAX_DATA_BYTES:
            raise ValueError("a WAV file holds at most 4 GiB of audio")
        self._file.write(audio)
        self._data_bytes += len(audio)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            with self._file:
                if failure:
                    return
                self._file.write(bytes(self._data_bytes % 2))
                self._file.seek(0)
                self._file.write(self._header())
                self._file.seek(0)
                if self._stream:
                    shutil.copyfileobj(self._file, self._stream)
                    return
            if self._path.exists():
                shutil.copymode(self._path, self._partial)
            self._partial.replace(self._path.resolve())
        finally:
            self._partial.unlink(missing_ok=True)
            if self._stream:
                self._stream.close()

    def _header(self) -> bytes:
        width, rate, size = SAMPLE_BYTES[self._encoding], self._sample_rate, self._data_bytes
        form = struct.pack("<HHIIHH", FORMAT_TAGS[self._encoding], 1, rate, rate * width, width, 8 * width)
        if self._encoding == "pcm_s16le":
            chunks = struct.pack("<4sI16s", b"fmt ", 16, form)
        else:  # The other formats carry an empty extension and a count of samples.
            chunks = struct.pack("<4sI18s4sII", b"fmt ", 18, form, b"fact", 4, size // width)
        chunks += struct.pack("<4sI", b"data", size)
        return struct.pack("<4sI4s", b"RIFF", 4 + len(chunks) + size + size % 2, b"WAVE") + chunks
