"""Joins a job's parts into one audio file, its subtitles and its codes. A file appears only once it is whole."""

import contextlib
import html
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from streamtts.cli.say.formats import SUBTITLES, audio_fault, ending, format_of
from streamtts.cli.say.jobs import Job, Part
from streamtts.cli.say.loudness import levelled
from streamtts.cli.say.takes import Notes, Take, Takes, key_of
from streamtts.session.audio.containers import AudioFile, FileFormat, Tags
from streamtts.session.audio.encodings import encode
from streamtts_client import Word
from streamtts_client._files import is_stream, replacing


class Placed(NamedTuple):
    part: Part
    take: Take
    notes: Notes
    pause_samples: int
    start_s: float
    end_s: float


class Joined:
    def __init__(self, output: Path | None, subtitles: Path | None, codes: Path | None, lufs: float | None) -> None:
        self._audio = None if ending(output) in SUBTITLES else output
        self._subtitles = [path for path in (None if self._audio else output, subtitles) if path]
        self._codes, self._lufs = codes, lufs
        self.paths = [path for path in (output, subtitles, codes) if path]

    def check(self, encoding: str, inputs: list[Path]) -> None:
        if len({path.resolve() for path in self.paths}) < len(self.paths):
            raise ValueError("two of the outputs are the same file")
        for path in self.paths:
            if cause := self._fault(path, encoding, inputs):
                raise ValueError(f"cannot write {path}: {cause}")

    @contextlib.contextmanager
    def open(self, setting: object) -> Iterator[Takes]:
        """The takes wait beside the output, where the same command will find them again."""
        self._setting = setting
        with contextlib.ExitStack() as stack:
            if files := [path.resolve() for path in self.paths if not is_stream(path)]:
                folder = files[0].with_name(f"{files[0].name[:50]}.streamtts-parts")
            else:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._takes = stack.enter_context(Takes(folder))
            yield self._takes

    def key(self, part: Part) -> str:
        return key_of(part, self._setting)

    def has(self, part: Part) -> bool:
        return self._takes[self.key(part)].notes() is not None

    def add(self, part: Part, take: Take, notes: Notes) -> None:
        """The take is all that is kept for now."""

    def finish(self, job: Job) -> float:
        """Returns the seconds of audio."""
        with contextlib.ExitStack() as stack:
            # Only the first is sure to be on the same disk as the takes.
            files = {
                path: stack.enter_context(replacing(path, None if index else self._takes.folder))
                for index, path in enumerate(self.paths)
            }
            if self._audio:
                self._write_audio(job, files[self._audio], format_of(self._audio))
            for path in self._subtitles:
                words = (
                    [Word(x.text, x.start + at.start_s, x.end + at.start_s) for x in at.notes.words]
                    for at in self._placed(job)
                )
                files[path].writelines(cue.encode() for cue in SUBTITLES[ending(path)](words))
            if self._codes:
                for placed in self._placed(job):
                    with placed.take.codes.open("rb") as codes:
                        shutil.copyfileobj(codes, files[self._codes])
        return max(placed.end_s for placed in self._placed(job))

    def _write_audio(self, job: Job, file: BinaryIO, format: FileFormat) -> None:
        first = next(self._placed(job)).notes
        tags = Tags(job.book.title, job.book.author, job.book.cover)
        with AudioFile(file, format, first.sample_rate, first.encoding, tags=tags) as audio:
            for part, take, notes, pause_samples, start_s, _ in self._placed(job):
                audio.write(encode(np.zeros(pause_samples, np.float32), notes.encoding))
                if part.title is not None and job.count > 1:
                    tags.chapters.append((html.unescape(part.title) or f"Part {part.number}", start_s))
                for block in (
                    take.blocks() if self._lufs is None else levelled(take.blocks, notes.sample_rate, self._lufs)
                ):
                    audio.write(block)

    def _placed(self, parts: Iterable[Part]) -> Iterator[Placed]:
        """The parts that have a take, one after another."""
        end_s = 0.0
        for part in parts:
            if not part.fault and (notes := (take := self._takes[self.key(part)]).notes()):
                pause_samples = round(part.pause_s / part.options.get("speed", 1) * notes.sample_rate) if end_s else 0
                start_s = end_s + pause_samples / notes.sample_rate
                yield Placed(part, take, notes, pause_samples, start_s, end_s := start_s + take.seconds(notes))

    def _fault(self, path: Path, encoding: str, inputs: list[Path]) -> str | None:
        if path.is_dir():
            return f"it is a folder; for a file a part, write {path}/"
        if not path.parent.is_dir():
            return f"there is no folder {path.parent}"
        if path.exists() and any(map(path.samefile, inputs)):
            return "it is one of the inputs"
        if path in self._subtitles and ending(path) not in SUBTITLES:
            return "subtitles end in .srt or .vtt"
        return audio_fault(path, encoding) if path == self._audio else None
