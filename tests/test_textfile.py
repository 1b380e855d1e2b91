import textwrap

import pytest

from streamtts.textfile import decode_text, read_text, unwrap

TEXT = "“Café,” she said — it’s €5.\n\nGood.\n"
PARAGRAPH = (
    "The ferry to Orkney leaves at nine, and Dr. Okafor says that we must be at the well-known pier in Aberdeen by "
    "eight. I think that Maria has the tickets. If not, Tom will buy 3 more from the office on Market Street."
)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_text_reads_the_same_however_it_was_saved(encoding, newline, tmp_path):
    path = tmp_path / "in.txt"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_text(path) == TEXT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"%PDF-1.7 ...", "a PDF"),
        (b"PK\x03\x04...", "Word or zip"),
        (b"{\\rtf1\\ansi Hello}", "RTF"),
        (b"RIFF\x24\x00\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00", "binary data"),
        ("Привет, мир".encode("cp1251"), "neither Unicode nor Windows-1252"),
        ("café ".encode() + b"\xff", "byte 6 is not valid UTF-8"),
        ("Hello".encode("utf-16")[:-1], "not valid UTF-16"),
    ],
)
def test_what_is_not_readable_text_is_refused_with_the_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        decode_text(data)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.txt: No such file"):
        read_text(tmp_path / "absent.txt")


def test_hard_wrapped_lines_are_joined_at_any_width():
    for width in range(40, 121):
        wrapped = textwrap.fill(PARAGRAPH, width)
        assert unwrap(f"{wrapped}\n\n{wrapped}\n") == f"{PARAGRAPH}\n\n{PARAGRAPH}\n", width


@pytest.mark.parametrize(
    "text",
    [
        "Shopping\nMilk\nEggs",
        f"Chapter One\n{PARAGRAPH}",
        f"{PARAGRAPH}\n- first\n2. second",
        "# A heading that is long enough to pass for a wrapped line\nBody text.",
    ],
)
def test_lines_that_were_ended_on_purpose_stay(text):
    assert unwrap(text) == text
