"""Writes a file for each of a job's parts, and a manifest that lists them: a data set."""

import contextlib
import html
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

import msgspec

from streamtts.cli.say.formats import FORMATS, audio_fault, ending, format_of
from streamtts.cli.say.jobs import Job, Part
from streamtts.cli.say.loudness import levelled
from streamtts.cli.say.takes import Notes, Take, Takes, key_of
from streamtts.session.audio.containers import AudioFile, Tags
from streamtts_client._files import replacing

MANIFEST, PARTS = "manifest.jsonl", ".streamtts-parts"
MAX_NAME_BYTES = 200


class Entry(msgspec.Struct):
    file: str
    text: str
    voice: str | None
    seconds: float
    sample_rate: int
    seed: int | None
    # Of the text and options, so that a later run can tell whether the file is still right.
    key: str


class Folder:
    """The manifest gains a line as each file is written, and is put in order at the end."""

    def __init__(self, path: Path, format: str, lufs: float | None) -> None:
        self.paths, self._path, self._ending, self._lufs = [path], path, f".{format}", lufs
        self._offsets: dict[str, int] = {}  # of each file's latest line in the manifest
        self._owners: dict[str, int] = {}  # the number of the part that each file's name belongs to

    def check(self, encoding: str, inputs: list[Path]) -> None:
        self._encoding, self._inputs = encoding, inputs
        manifest, cause = self._path / MANIFEST, audio_fault(Path(f"x{self._ending}"), encoding)
        if not self._path.parent.is_dir():
            cause = f"there is no folder {self._path.parent}"
        elif manifest.exists() and manifest.stat().st_size and not self._is_ours(manifest):
            cause = f"its {MANIFEST} is an input, or was not written by `say`"
        if cause:
            raise ValueError(f"cannot write {self._path}: {cause}")

    @contextlib.contextmanager
    def open(self, setting: object) -> Iterator[Takes]:
        self._setting = setting, self._lufs
        self._path.mkdir(exist_ok=True)
        with (
            (self._path / MANIFEST).open("ab+") as self._manifest,
            Takes(self._path / PARTS) as self._takes,
        ):
            self._takes.is_used_up, end = True, self._manifest.seek(0)
            for line in self._manifest:
                with contextlib.suppress(msgspec.DecodeError):  # a kill may have cut the last one short
                    self._offsets[msgspec.json.decode(line, type=Entry).file] = end
                end += len(line) * line.endswith(b"\n")
            self._manifest.truncate(end)
            self._offsets = {name: offset for name, offset in self._offsets.items() if offset < end}
            yield self._takes

    def key(self, part: Part) -> str:
        return key_of(part, (self._setting, self._name(part)))

    def has(self, part: Part) -> bool:
        return self._entry(part) is not None

    def add(self, part: Part, take: Take, notes: Notes) -> None:
        path, tags = self._path / (name := self._name(part)), Tags(html.unescape(part.title or ""))
        if path.is_dir() or any(map(Path.is_file, path.parents)):
            raise ValueError(f"`file` would make {name} both a file and a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            replacing(path, self._takes.folder) as file,
            AudioFile(file, format_of(path), notes.sample_rate, notes.encoding, tags=tags) as audio,
        ):
            for block in take.blocks() if self._lufs is None else levelled(take.blocks, notes.sample_rate, self._lufs):
                audio.write(block)
        text = part.text if isinstance(part.text, str) else " ".join(word.text for word in notes.words)
        voice = None if "reference" in part.options else part.options.get("voice", "default")
        entry = Entry(name, text, voice, round(take.seconds(notes), 3), notes.sample_rate, notes.seed, self.key(part))
        self._offsets[name] = self._manifest.seek(0, os.SEEK_END)
        self._manifest.write(msgspec.json.encode(entry) + b"\n")
        self._manifest.flush()
        take.delete()

    def finish(self, job: Job) -> float:
        """Returns the seconds of audio."""
        seconds = 0.0
        with replacing(self._path / MANIFEST, self._takes.folder) as manifest:
            for part in job:
                with contextlib.suppress(ValueError):  # its name was refused, and that has been reported
                    if not part.fault and (entry := self._entry(part)):
                        manifest.write(msgspec.json.encode(entry) + b"\n")
                        seconds += entry.seconds
        return seconds

    def _entry(self, part: Part) -> Entry | None:
        if (offset := self._offsets.get(name := self._name(part))) is None or not (self._path / name).is_file():
            return None
        self._manifest.seek(offset)
        entry = msgspec.json.decode(self._manifest.readline(), type=Entry)
        return entry if entry.key == self.key(part) else None

    def _name(self, part: Part) -> str:
        """Raises ValueError for a name that the part may not have."""
        if not part.file:
            words = re.findall(r"\w+", html.unescape(part.title or "").lower()[:50])
            name = "-".join([f"{part.number:05}", *words]) + self._ending
        else:
            path = PurePath(part.file)
            if path.is_absolute() or {"..", PARTS} & {*path.parts} or "\0" in part.file or not path.name:
                raise ValueError("`file` must be a name within the folder")
            if len(part.file.encode()) > MAX_NAME_BYTES:
                raise ValueError(f"`file` is too long: the limit is {MAX_NAME_BYTES} bytes")
            if cause := audio_fault(Path(path), self._encoding):
                raise ValueError(f"`file` cannot be written: {cause}")
            name = str(path) if ending(Path(path)) in FORMATS else f"{path}{self._ending}"
        if self._owners.setdefault(name.lower(), part.number) != part.number:
            raise ValueError("an earlier part has the same `file`")
        if (self._path / name).exists() and any(map((self._path / name).samefile, [*self._inputs, *part.inputs])):
            raise ValueError("`file` is one of the inputs")
        return name

    def _is_ours(self, manifest: Path) -> bool:
        with manifest.open("rb") as file:
            first = file.readline()
        return (
            not any(map(manifest.samefile, self._inputs))
            and first.startswith(b'{"file":')
            and (b'"key":' in first or not first.endswith(b"\n"))
        )
