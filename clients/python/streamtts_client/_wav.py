"""Saving audio as it arrives."""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from streamtts_client._files import replacing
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
        self._block = self._writing()
        self._block.__enter__()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._block.__exit__(*failure)

    def write(self, audio: bytes) -> None:
        if self._data_bytes + len(audio) > MAX_DATA_BYTES:
            raise ValueError("a WAV file holds at most 4 GiB of audio")
        self._file.write(audio)
        self._data_bytes += len(audio)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with replacing(self._path) as self._file:
            self._file.write(self._header())
            yield
            self._file.write(bytes(self._data_bytes % 2))
            self._file.seek(0)
            self._file.write(self._header())

    def _header(self) -> bytes:
        width, rate, size = SAMPLE_BYTES[self._encoding], self._sample_rate, self._data_bytes
        form = struct.pack("<HHIIHH", FORMAT_TAGS[self._encoding], 1, rate, rate * width, width, 8 * width)
        if self._encoding == "pcm_s16le":
            chunks = struct.pack("<4sI16s", b"fmt ", 16, form)
        else:  # The other formats carry an empty extension and a count of samples.
            chunks = struct.pack("<4sI18s4sII", b"fmt ", 18, form, b"fact", 4, size // width)
        chunks += struct.pack("<4sI", b"data", size)
        return struct.pack("<4sI4s", b"RIFF", 4 + len(chunks) + size + size % 2, b"WAVE") + chunks
