"""The least that makes an EPUB or a Word file."""

import html
import zipfile
from urllib.parse import quote

import av


def _picture():
    codec = av.CodecContext.create("png", "w")
    codec.width, codec.height, codec.pix_fmt = 8, 8, "gray"
    return bytes(codec.encode(av.VideoFrame.from_bytes(bytes(256), 8, 8, "rgba").reformat(format="gray"))[0])


COVER = _picture()


def write_epub(path, pages, locked=None):
    items = "".join(
        f'<item id="p{at}" href="{quote(name)}" media-type="application/xhtml+xml"/>' for at, name in enumerate(pages)
    )
    spine = "".join(f'<itemref idref="p{at}"/>' for at in range(len(pages)))
    members = {f"book/{name}": f"<html><body>{body}</body></html>" for name, body in sorted(pages.items())} | {
        "META-INF/container.xml": '<container><rootfiles><rootfile full-path="book/a.opf"/></rootfiles></container>',
        "book/cover.png": COVER,
        "book/a.opf": f"""<package xmlns="http://www.idpf.org/2007/opf" xmlns:dc="http://purl.org/dc/elements/1.1/">
            <metadata><dc:title>Tides &amp; Ferries</dc:title><dc:creator>Anonymous</dc:creator></metadata>
            <manifest>{items}<item id="c" href="cover.png" properties="cover-image"/></manifest>
            <spine>{spine}</spine></package>""",
    }
    if locked:
        members["META-INF/encryption.xml"] = f'<encryption><CipherReference URI="book/{locked}"/></encryption>'
    return _zipped(path, members)


def write_docx(path, paragraphs):
    """Each paragraph is a style and a text."""
    body = "".join(
        f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{html.escape(text)}</w:t></w:r></w:p>'
        for style, text in paragraphs
    )
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    return _zipped(
        path, {"word/document.xml": f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>'}
    )


def _zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path
