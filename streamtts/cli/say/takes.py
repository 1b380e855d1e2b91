"""A part's speech on disk, as it came. A job's takes wait in a folder until its output is whole."""

import hashlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec

from streamtts import __version__
from streamtts.cli.say.jobs import Part
from streamtts_client import Word
from streamtts_client.messages import SAMPLE_BYTES, Encoding

BLOCK_BYTES = 1 << 18
_THIS_RUN = secrets.token_hex()


class Notes(msgspec.Struct):
    sample_rate: int
    encoding: Encoding
    seed: int | None
    words: list[Word]


class Take:
    """It is whole once its notes exist, which are written last."""

    def __init__(self, stem: Path) -> None:
        self.audio, self.codes, self._notes = (stem.with_suffix(ending) for ending in (".pcm", ".jsonl", ".json"))

    def notes(self) -> Notes | None:
        try:
            return msgspec.json.decode(self._notes.read_bytes(), type=Notes)
        except (FileNotFoundError, msgspec.DecodeError):  # the second if a kill cut them short
            return None

    def finish(self, notes: Notes) -> None:
        self._notes.write_bytes(msgspec.json.encode(notes))

    def seconds(self, notes: Notes) -> float:
        return self.audio.stat().st_size / SAMPLE_BYTES[notes.encoding] / notes.sample_rate

    def blocks(self) -> Iterator[bytes]:
        with self.audio.open("rb") as file:
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")

    def delete(self) -> None:
        for path in (self._notes, self.audio, self.codes):
            path.unlink(missing_ok=True)


class Takes:
    """Leaving its `with` block removes the folder, unless it has whole takes that `is_used_up` does not disown."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_used_up = False

    def __enter__(self) -> Self:
        self.folder.mkdir(exist_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        if self.is_used_up or not any(self.folder.glob("*.json")):
            shutil.rmtree(self.folder, ignore_errors=True)

    def __getitem__(self, key: str) -> Take:
        return Take(self.folder / key)


def key_of(part: Part, setting: object) -> str:
    """Changes with anything that changes the part's speech. `setting` is what all parts have in common."""
    text = part.text if isinstance(part.text, str) else _THIS_RUN  # a pipe never says the same again
    facts = (__version__, setting, text.encode(errors="replace"), part.options)
    return hashlib.blake2b(msgspec.msgpack.encode(facts, order="sorted"), digest_size=12).hexdigest()
