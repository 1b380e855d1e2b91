"""A job is a list of parts, each with its text and options: a book's chapters, or the lines of a .jsonl file."""

import json
import os
import re
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from streamtts.documents.document import Chapter, Document
from streamtts.session.text.packing import PAUSES_S
from streamtts.session.text.tokens import Break
from streamtts.session.text.wrapping import unwrap
from streamtts.textfile import decode_blocks, decode_text, read_text
from streamtts_client.messages import Reference, Start

STDIN = Path("-")
# Within one file, a longer chapter is made in parts, so that an interruption loses at most 20 minutes of speech.
PART_CHARS = 20_000
LINE_OPTIONS = (
    *("voice", "description", "language", "speed", "volume", "seed"),
    *("temperature", "top_k", "top_p", "spell_out", "pronunciations"),
)


class Part(Struct, kw_only=True):
    text: str | Iterator[str]
    options: dict[str, Any]
    # Counts the job's chapters or lines from 1.
    number: int = 1
    # Where the user can find it.
    label: str = ""
    # Of a chapter that starts here.
    title: str | None = None
    file: str = ""
    # The silence before it, when parts are joined.
    pause_s: float = 0.0
    inputs: tuple[Path, ...] = ()
    # Why it cannot be spoken.
    fault: str = ""

    @property
    def chars(self) -> int:
        return len(self.text) if isinstance(self.text, str) else 0


class _Line(Struct):
    text: str
    file: str = ""
    title: str | None = None
    reference: str = ""
    reference_text: str = ""


class Job:
    """It makes its parts anew each time that it is iterated, so that a long list is never all in memory."""

    def __init__(self, text: str | None, files: list[Path] | None, options: dict[str, Any], *, is_joined: bool) -> None:
        self._options, self._is_joined = options, is_joined
        self._sources: list[Document | tuple[Path, str] | Iterator[str]] = []
        self._ignored: set[str] = set()
        if text is None and not files and sys.stdin.isatty():
            raise ValueError("there is no text to speak: give some, or --file, or a pipe")
        if text is not None:
            self._sources = [Document([Chapter("", [text])] if text.strip() else [])]
        elif (files or [STDIN]) == [STDIN] and not stat.S_ISREG(os.fstat(0).st_mode):
            # Not sys.stdin, whose lock a waiting thread would still hold at exit.
            self._sources = [map(unwrap, decode_blocks(iter(lambda: os.read(0, 1 << 16), b"")))]
        else:
            self._sources = [_read(file) for file in files or [STDIN]]
        documents = [source for source in self._sources if isinstance(source, Document)]
        self.book = documents[0] if documents else Document([])
        self.has_lines = any(type(source) is tuple for source in self._sources)
        if (
            is_joined
            and "description" in options
            and not {"voice", "reference"} & options.keys()
            and documents == self._sources
        ):
            # A voice that is designed lasts only as long as its turn.
            text = "\n\n".join(
                paragraph for each in documents for chapter in each.chapters for paragraph in chapter.paragraphs
            )
            self._sources = [Document([Chapter("", [text])] if text else [])]
        self.count = sum(1 for _ in self)
        if not self.count:
            raise ValueError("there is no text to speak")

    def __iter__(self) -> Iterator[Part]:
        number = 0
        for source in self._sources:
            if isinstance(source, Document):
                for chapter in source.chapters:
                    yield from self._chapter_parts(chapter, number := number + 1)
            elif isinstance(source, tuple):
                path, text = source
                for at, line in enumerate(_lines(text), 1):
                    if line.strip():
                        part = Part(text="", options={}, number=(number := number + 1), label=f"{path}, line {at}")
                        yield self._fill(part, line, path.parent)
            else:
                yield Part(text=source, options=self._options)

    def _chapter_parts(self, chapter: Chapter, number: int) -> Iterator[Part]:
        groups: list[list[str]] = [[]]
        chars = 0
        for paragraph in chapter.paragraphs:
            if self._is_joined and chars > PART_CHARS:
                groups.append([])
                chars = 0
            groups[-1].append(paragraph)
            chars += len(paragraph)
        for index, group in enumerate(groups):
            yield Part(
                text="\n\n".join(group),
                options=self._options,
                number=number,
                label=f"chapter {number}",
                title=None if index else chapter.title,
                pause_s=PAUSES_S[Break.PARAGRAPH if index else Break.SECTION],
            )

    def _fill(self, part: Part, json_text: str, folder: Path) -> Part:
        try:
            fields = {
                name: value for name, value in msgspec.json.decode(json_text, type=dict).items() if value is not None
            }
            line, own = msgspec.convert(fields, _Line), {name: fields[name] for name in LINE_OPTIONS if name in fields}
            start = msgspec.convert({"id": 0, **own}, Start, strict=False)
            part.options = self._options | {name: getattr(start, name) for name in own}
            part.options["pronunciations"] = self._options["pronunciations"] | start.pronunciations
            if "voice" in own:
                part.options.pop("reference", None)
            elif line.reference:
                part.options.pop("voice", None)
            if line.reference:
                part.inputs = (folder / line.reference,)
                part.options["reference"] = Reference(part.inputs[0].read_bytes(), line.reference_text)
        except (ValueError, OSError, RecursionError) as error:
            part.fault = str(error)
            return part
        for name in fields.keys() - {*_Line.__struct_fields__, *LINE_OPTIONS, "id", *self._ignored}:
            print(f"warning: {part.label}: the field {json.dumps(name)} is not used", file=sys.stderr)
            self._ignored.add(name)
        part.text, part.file, part.title, part.pause_s = line.text, line.file, line.title, PAUSES_S[Break.LINE]
        return part


def _read(file: Path) -> Document | tuple[Path, str]:
    from streamtts.documents.reading import read_document, read_plain  # The parsers take 0.2 s to import.

    if file == STDIN:
        return read_plain(decode_text(sys.stdin.buffer.read()))
    return (file, read_text(file)) if file.suffix.lower() == ".jsonl" else read_document(file)


def _lines(text: str) -> Iterator[str]:
    """Not `splitlines`, which makes a list, and also breaks at characters that JSON allows in a string."""
    return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", text))
