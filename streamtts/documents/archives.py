"""The two formats that are ZIP files: EPUB and Word's DOCX."""

import contextlib
import posixpath
import zipfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import mammoth

from streamtts.documents.document import MAX_MARKUP_BYTES, Document, chapters_of, check_size
from streamtts.documents.pages import Page


def read_epub(path: Path) -> Document:
    with _archive(path) as book:
        package_name = next(_xml(book, "META-INF/container.xml").iterfind(".//{*}rootfile")).attrib["full-path"]
        package = _xml(book, package_name)
        items = {item.attrib["id"]: item for item in package.iterfind("{*}manifest/{*}item")}

        def name_of(item: ElementTree.Element) -> str:
            return posixpath.normpath(posixpath.join(posixpath.dirname(package_name), unquote(item.attrib["href"])))

        spine = [ref for ref in package.iterfind("{*}spine/{*}itemref") if ref.get("linear") != "no"]
        pages = [name_of(item) for ref in spine if "html" in (item := items[ref.attrib["idref"]]).get("media-type", "")]
        if "META-INF/encryption.xml" in book.namelist():  # a free book may have one too, for its fonts
            references = _xml(book, "META-INF/encryption.xml").iterfind(".//{*}CipherReference")
            if {unquote(reference.get("URI", "")) for reference in references} & set(pages):
                raise ValueError("it is locked with DRM")
        check_size(sum(book.getinfo(name).file_size for name in pages))
        chapters = [chapter for name in pages for chapter in chapters_of(Page(book.read(name)).paragraphs)]

        # EPUB 3 marks the cover's item, and EPUB 2 names it.
        named = [meta.get("content") for meta in package.iterfind(".//{*}meta[@name='cover']")]
        covers = [
            name_of(item) for id, item in items.items() if id in named or "cover-image" in item.get("properties", "")
        ]
        covers = [
            name for name in covers if name in book.NameToInfo and book.getinfo(name).file_size < MAX_MARKUP_BYTES
        ]
        return Document(chapters, *_title_and_author(package), book.read(covers[0]) if covers else b"")


def read_docx(path: Path) -> Document:
    with _archive(path) as archive, path.open("rb") as file:
        check_size(sum(member.file_size for member in archive.infolist() if "/media/" not in member.filename))
        markup = mammoth.convert_to_html(file, style_map="p.Title => h1:fresh", convert_image=lambda image: []).value
        about = (
            _title_and_author(_xml(archive, "docProps/core.xml"))
            if "docProps/core.xml" in archive.NameToInfo
            else ("", "")
        )
        return Document(chapters_of(Page(markup, has_typed_tags=True).paragraphs), *about)


@contextlib.contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """zipfile never unpacks more of a member than its stated size, so checking those is enough."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.flag_bits & 1 for member in archive.infolist()):
                raise ValueError("it is locked with a password")
            yield archive
    except zipfile.BadZipFile as error:
        raise ValueError(f"it is damaged, or locked with a password ({error})") from None
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # a missing member or bad XML, in the words of one of several parsers
        raise ValueError(f"it is damaged ({type(error).__name__}: {error})") from None


def _xml(archive: zipfile.ZipFile, name: str) -> ElementTree.Element:
    check_size(archive.getinfo(name).file_size)
    return ElementTree.fromstring(archive.read(name))


def _title_and_author(metadata: ElementTree.Element) -> tuple[str, str]:
    return metadata.findtext(".//{*}title", "").strip(), metadata.findtext(".//{*}creator", "").strip()
