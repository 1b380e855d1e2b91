"""Picks a file's reader by its ending."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pysubs2
from markdown_it import MarkdownIt
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from streamtts.documents.archives import read_docx, read_epub
from streamtts.documents.document import Document, Paragraph, chapters_of, check_size
from streamtts.documents.pages import Page
from streamtts.session.text.boundaries import has_stop
from streamtts.session.text.wrapping import unwrap
from streamtts.textfile import decode_text

# A longer silence after a sentence starts a paragraph.
CUE_GAP_MS = 2000
UNREADABLE = (".pdf", ".rtf", ".doc", ".odt", ".pages", ".mobi", ".azw3")
_PLAIN_HEADING = re.compile(r"#{1,2} .*|(?i:chapter|part|book) (?:[\dIVXLC]+\b.{0,80}|[\w\-]+\.?)")
_EMBED = re.compile(r"!\[\[[^\[\]\n]*\]\]")
_WIKI_LINK = re.compile(r"\[\[(?:[^\[\]|\n]*\|)?([^\[\]|\n]*)\]\]")
_CUE_TIME = re.compile(r"<[\d:.]+>")


def read_document(path: Path) -> Document:
    """Raises ValueError, naming the file and the cause."""
    ending = path.suffix.lower()
    try:
        if ending in UNREADABLE:
            raise ValueError(
                f"`say` reads plain text and {', '.join([*_ARCHIVES, *_MARKUPS])}; save it as one of those"
            )
        size_bytes = path.stat().st_size
        if ending in _ARCHIVES:
            return _ARCHIVES[ending](path)
        if ending not in _MARKUPS:
            return read_plain(decode_text(path.read_bytes()))
        check_size(size_bytes)
        return _MARKUPS[ending](path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def read_plain(text: str) -> Document:
    """It may hold any of the markup that a turn takes."""
    texts = [paragraph for paragraph in unwrap(text).split("\n\n") if paragraph.strip()]
    return Document(chapters_of([Paragraph(text, bool(_PLAIN_HEADING.fullmatch(text.strip()))) for text in texts]))


def _read_html(data: bytes) -> Document:
    page = Page(data)
    return Document(chapters_of(page.paragraphs), page.title)


def _read_markdown(data: bytes) -> Document:
    parser = MarkdownIt().enable(["table", "strikethrough"]).use(front_matter_plugin).use(footnote_plugin)
    markup = parser.render(_WIKI_LINK.sub(r"\1", _EMBED.sub("", decode_text(data))))
    return Document(chapters_of(Page(markup, reads_images=True).paragraphs))


def _read_subtitles(data: bytes, format: str) -> Document:
    cues = pysubs2.SSAFile.from_string(decode_text(data), format, keep_html_tags=True)
    if not cues:
        raise ValueError("it has no subtitles in it")
    parts, last, end_ms = [], "", 0
    for cue in cues:
        text = _CUE_TIME.sub("", cue.plaintext.partition("\n\n")[0])  # a note, or the next cue's name, follows that
        if text.strip():
            parts += ["</p><p>" if cue.start - end_ms > CUE_GAP_MS and has_stop(last) else " ", text]
            last, end_ms = text.strip(), cue.end
    return Document(chapters_of(Page(f"<p>{''.join(parts)}</p>").paragraphs))


_ARCHIVES: dict[str, Callable[[Path], Document]] = {".epub": read_epub, ".docx": read_docx}
_MARKUPS: dict[str, Callable[[bytes], Document]] = {
    **dict.fromkeys((".md", ".markdown"), _read_markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _read_html),
    **{f".{format}": partial(_read_subtitles, format=format) for format in ("srt", "vtt")},
}
