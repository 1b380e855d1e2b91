"""Named voices on disk, one zip file each. Blocking: call it from a thread.

A voice is the audio as uploaded and its transcript, never one model's encoding of them. Nothing is remembered between
calls and every change is one rename or unlink, so processes that share a directory see each other's changes at once.
"""

import errno
import fcntl
import hashlib
import math
import os
import re
import stat
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from streamtts.link.errors import SpeechError

FORMAT = 1
SUFFIX = ".voice"
LOCK_POLL_S = 0.01
# Built-in voices must work with no directory. A write reports what is wrong with it.
_ABSENT = FileNotFoundError, NotADirectoryError
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class _Versioned(msgspec.Struct, frozen=True):
    format: int


class Manifest(_Versioned, frozen=True, omit_defaults=True):
    text: str
    sha256: str
    # What a vendor's client called the voice, which may be no valid name.
    title: str = ""


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise SpeechError(
            "invalid_request", "`name` must be 1 to 64 of A-Z, a-z, 0-9, '.', '_' and '-', led by a letter or digit"
        )


class VoiceStore:
    def __init__(self, directory: Path, max_voices: int) -> None:
        self._directory = directory
        self._max_voices = max_voices

    def names(self) -> list[str]:
        files: list[str] = []
        with _reading(), suppress(*_ABSENT):
            files = os.listdir(self._directory)
        stems = (file.removesuffix(SUFFIX) for file in files if file.endswith(SUFFIX))
        return sorted(filter(_NAME.fullmatch, stems))

    def titles(self) -> dict[str, str]:
        """By name. It reads every file, and one that is damaged or has gone keeps its name."""
        titles = {name: name for name in self.names()}
        for name in titles:
            with suppress(SpeechError):
                titles[name] = self.manifest(name).title or name
        return titles

    def __contains__(self, name: str) -> bool:
        with _reading(), suppress(*_ABSENT):
            return bool(_NAME.fullmatch(name)) and stat.S_ISREG(self._path(name).stat().st_mode)
        return False

    def manifest(self, name: str) -> Manifest:
        with self._open(name) as (manifest, _):
            return manifest

    def read(self, name: str) -> tuple[bytes, str]:
        """Returns the audio and the transcript."""
        with self._open(name) as (manifest, archive):
            return archive.read("audio"), manifest.text

    def write(self, name: str, audio: bytes, text: str, title: str = "", deadline_s: float = math.inf) -> None:
        """Adds or replaces a voice, which is on disk when this returns. The deadline is for other writers to finish."""
        path = self._path(name)
        manifest = Manifest(FORMAT, text, hashlib.sha256(audio).hexdigest(), title)
        with self._changing(deadline_s):
            if name not in self and len(self.names()) >= self._max_voices:
                raise SpeechError("too_many_voices", f"the store is at its limit of {self._max_voices} (limits.voices)")
            # One name for every writer, so the next write clears what a killed one left.
            draft = self._directory / ".draft"
            try:
                with draft.open("wb") as file:
                    with zipfile.ZipFile(file, "w") as archive:
                        archive.writestr("voice.json", msgspec.json.encode(manifest))
                        archive.writestr("audio", audio)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def delete(self, name: str, deadline_s: float = math.inf) -> None:
        if name not in self:
            raise _not_stored()
        with self._changing(deadline_s):
            self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        check_name(name)
        return self._directory / (name + SUFFIX)

    @contextmanager
    def _open(self, name: str) -> Iterator[tuple[Manifest, zipfile.ZipFile]]:
        try:
            with self._file(name) as file, zipfile.ZipFile(file) as archive:
                header = archive.read("voice.json")
                version = msgspec.json.decode(header, type=_Versioned).format
                if version > FORMAT:
                    raise SpeechError(
                        "unsupported",
                        f"voice '{name}' is stored in format {version}, and this version of streamtts reads up to "
                        f"format {FORMAT}: upgrade it, or upload the voice again",
                    )
                yield msgspec.json.decode(header, type=Manifest), archive
        except (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, msgspec.DecodeError):
            raise SpeechError("bad_reference", f"the file of voice '{name}' is unreadable: upload it again") from None

    def _file(self, name: str) -> BinaryIO:
        with _reading(), suppress(*_ABSENT):
            return self._path(name).open("rb")
        raise _not_stored()

    @contextmanager
    def _changing(self, deadline_s: float) -> Iterator[None]:
        """Holds off other writers, in any process, and makes the directory's change durable."""
        try:
            created = [path for path in (self._directory, *self._directory.parents) if not path.exists()]
            self._directory.mkdir(parents=True, exist_ok=True)
            with (self._directory / ".lock").open("a") as lock:
                _lock(lock.fileno(), deadline_s)
                yield
                for directory in (self._directory, *(path.parent for path in created)):
                    _sync(directory)
        except OSError as error:
            raise _host_fault("written", error) from error


@contextmanager
def _reading() -> Iterator[None]:
    """A fault of the host must not pass for a voice that is missing or damaged."""
    try:
        yield
    except OSError as error:
        raise _host_fault("read", error) from error


def _host_fault(verb: str, error: OSError) -> SpeechError:
    code = "overloaded" if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM) else "internal"
    return SpeechError(code, f"the voice directory cannot be {verb}: {error.strerror} (voice_dir)")


def _lock(descriptor: int, deadline_s: float) -> None:
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if time.monotonic() >= deadline_s:
            raise SpeechError("overloaded", "another server is holding the voice directory's lock")
        time.sleep(LOCK_POLL_S)


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _not_stored() -> SpeechError:
    return SpeechError("unknown_voice", "no stored voice has that name")
