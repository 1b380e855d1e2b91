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
MAX_DATA_BYTES, UNKNOWN_BYTES = 2**32 - 64, 2**32 - 1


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
        return wav_header(self._sample_rate, self._encoding, self._data_bytes)


def wav_header(sample_rate: int, encoding: str, data_bytes: int, *, plain: bool = False) -> bytes:
    """A size that the format cannot state is given as UNKNOWN_BYTES, and players then read to the file's end.

    A `plain` header has 44 bytes whatever the encoding, which clients that strip it count on.
    """
    width = SAMPLE_BYTES[encoding]
    form = struct.pack("<HHIIHH", FORMAT_TAGS[encoding], 1, sample_rate, sample_rate * width, width, 8 * width)
    if plain or encoding == "pcm_s16le":
        chunks = struct.pack("<4sI16s", b"fmt ", 16, form)
    else:  # The other formats carry an empty extension and a count of samples.
        chunks = struct.pack("<4sI18s4sII", b"fmt ", 18, form, b"fact", 4, min(data_bytes // width, UNKNOWN_BYTES))
    chunks += struct.pack("<4sI", b"data", min(data_bytes, UNKNOWN_BYTES))
    riff_bytes = min(4 + len(chunks) + data_bytes + data_bytes % 2, UNKNOWN_BYTES)
    return struct.pack("<4sI4s", b"RIFF", riff_bytes, b"WAVE") + chunks
