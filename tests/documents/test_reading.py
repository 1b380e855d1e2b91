import codecs
import subprocess
import sys
import zipfile
from itertools import groupby

import pytest

from streamtts.documents.document import MAX_MARKUP_BYTES
from streamtts.documents.reading import read_document
from streamtts.session.options import TurnOptions
from streamtts.session.text.segmenter import pieces
from tests.documents.books import COVER, write_docx, write_epub
from tests.fake import INFO

SRT = "1\n00:00:01,000 --> 00:00:02,000\n<i>We sail\nat</i>\n\n2\n00:00:02,100 --> 00:00:03,000\n{\\an8}nine.\n"
VTT = (
    "WEBVTT\n\nNOTE no\n\nname\n00:01.000 --> 00:02.000 align:start\n<v Ann>Fish &amp; <00:01.500>chips.\n\n"
    "NOTE no\n\nname\n00:03.000 --> 00:04.000\n42\n"
)


def segments(path):
    texts = ("\n\n".join(chapter.paragraphs) for chapter in read_document(path).chapters)
    return [piece for text in texts for piece in pieces(text, INFO, TurnOptions(), {})]


def heard(path):
    return " ".join(piece.spoken for piece in segments(path) if piece.spoken)


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    ("name", "content", "speech"),
    [
        ("a.html", "<p>The ferry\nLeaves at <b>nine</b>,\n  sharp.</p>", "The ferry Leaves at nine, sharp."),
        ("a.html", '<p hidden>No.</p><p style="display: none">No.</p><p>Yes.</p>', "Yes."),
        ("a.html", "<title>T</title><script>f()</script><nav>Home</nav><p>Yes.<!-- No. --></p>", "Yes."),
        ("a.html", '<p>True.<sup><a href="#n">1</a></sup> Next.</p>', "True. Next."),
        ("a.html", "<ol start=3><li>Mix.<li>Bake.</ol>", "3. Mix. 4. Bake."),
        ("a.html", "<table><tr><td>Tea<td>Hot.<tr><td>Milk<td>Cold.</table>", "Tea, Hot. Milk, Cold."),
        ("a.html", "<p>Write &lt;think&gt; and &amp;amp; here.</p>", "Write <think> and &amp; here."),
        ("a.md", "---\ntitle: Secret\ntags: [a]\n---\n# Notes\n\nSome *plain*\nText.", "Notes. Some plain Text."),
        ("a.md", "See [the map][1] and [[Page|my page]].![[a.png]]\n\n[1]: http://a.b", "See the map and my page."),
        ("a.md", "It is so.[^a] ~~Not~~ Fine.\n\n[^a]: A note.", "It is so. Fine. 1. A note."),
        ("a.md", "Type `<think>` first.", "Type <think> first."),
        ("a.md", "Code <spell>AB1</spell> works.", "Code A B 1 works."),
        ("a.srt", SRT, "We sail at nine."),
        ("a.vtt", VTT, "Fish & chips. 42"),
    ],
)
def test_a_file_is_heard_as_a_reader_sees_it(saved, name, content, speech):
    assert heard(saved(name, content)) == speech


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html"])
def test_a_pause_tag_in_a_file_pauses(saved, name):
    assert sum(piece.pause_s for piece in segments(saved(name, 'Wait. <break time="3s"/> Go on.'))) == 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
@pytest.mark.parametrize(
    ("name", "form"),
    [("a.md", "---\na: b\n---\n{}\n"), ("a.html", "<p>{}</p>\n"), ("A.SRT", "1\n00:00:01,000 --> 00:00:02,000\n{}\n")],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved, name, form, encoding):
    text = form.format("“The café’s crème brûlée is very good,” she said to the waiter.")
    clean = read_document(saved(name, text))
    assert read_document(saved(name, codecs.encode(text.replace("\n", "\r\n"), encoding))) == clean


def test_chapters_start_at_headings(saved):
    chapters = read_document(saved("a.md", "# Book\n## One\nA.\n### Aside\nB.\n## Two\nC.")).chapters
    assert chapters == [("Book", ["Book", "One", "A.", "Aside", "B."]), ("Two", ["Two", "C."])]
    chapters = read_document(saved("a.txt", "CHAPTER I. Home\n\nPart of it was lost.\n\nChapter Two\n\nB.")).chapters
    assert [chapter.title for chapter in chapters] == ["CHAPTER I. Home", "Chapter Two"]


def test_an_epub_is_read_in_the_order_of_its_spine_with_its_title_and_cover(tmp_path):
    pages = {"z one.xhtml": "<h1>One</h1><p>First.</p>", "a.xhtml": "<h1>Two</h1><p>Second.</p>"}
    book = read_document(write_epub(tmp_path / "a.epub", pages))
    assert book == ([("One", ["One", "First."]), ("Two", ["Two", "Second."])], "Tides & Ferries", "Anonymous", COVER)


def test_a_word_file_has_chapters_and_takes_typed_tags(tmp_path):
    paragraphs = [
        ("Heading1", "One"),
        ("", 'Wait. <break time="2s"/> Use <b> here.'),
        ("Heading1", "Two"),
        ("", "End."),
    ]
    path = write_docx(tmp_path / "a.docx", paragraphs)
    assert [chapter.title for chapter in read_document(path).chapters] == ["One", "Two"]
    assert heard(path) == "One. Wait. Use <b> here. Two. End."
    assert [sum(x.pause_s for x in pieces) for _, pieces in groupby(segments(path), lambda x: x.spoken)].count(2) == 1


def test_what_cannot_be_read_is_refused_with_the_cause(saved, tmp_path):
    whole = write_epub(tmp_path / "whole.epub", {"a.xhtml": "<p>Hi.</p>"})
    with zipfile.ZipFile(tmp_path / "empty.docx", "w") as archive:
        archive.writestr("a.txt", "Hi.")
    big = "a " * (MAX_MARKUP_BYTES // 2 + 1)
    causes = {
        saved("cut.epub", whole.read_bytes()[:-40]): "damaged",
        tmp_path / "empty.docx": "damaged",
        saved("password.docx", bytes.fromhex("d0cf11e0a1b11ae1") + bytes(512)): "password",
        write_epub(tmp_path / "drm.epub", {"a.xhtml": "x"}, locked="a.xhtml"): "DRM",
        write_epub(tmp_path / "big.epub", {"a.xhtml": big}): "32 MB",
        write_docx(tmp_path / "big.docx", [("", big)]): "32 MB",
        saved("big.md", big): "32 MB",
        saved("a.pdf", "%PDF"): "save it as",
        saved("a.srt", "Just words."): "no subtitles",
        tmp_path / "missing.epub": "No such file",
    }
    for path, cause in causes.items():
        with pytest.raises(ValueError, match=f"cannot read .*{path.name}: .*{cause}"):
            read_document(path)


def test_a_free_book_whose_fonts_are_scrambled_is_read(tmp_path):
    assert heard(write_epub(tmp_path / "a.epub", {"a.xhtml": "<p>Hi.</p>"}, locked="font.otf")) == "Hi."


def test_the_server_loads_none_of_the_parsers():
    parsers = "{'bs4', 'mammoth', 'markdown_it', 'pysubs2'}"
    code = (
        f"import sys, streamtts.cli, streamtts.launch.serving; sys.exit(sorted({parsers} & set(sys.modules)) or None)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
