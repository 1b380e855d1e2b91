import pytest

from streamtts.textfile import CONFIG_ENCODINGS, decode_blocks, decode_text, read_text

TEXT = "“Café,” she said — it’s €5.\n\nGood.\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_text_reads_the_same_however_it_was_saved(encoding, newline, tmp_path):
    path = tmp_path / "in.txt"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_text(path) == TEXT


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("", "utf-8"),
        ("Да, он.", "cp1251"),
        ("Don’t.", "cp1252"),
        ("It costs £5.", "cp1252"),
        ("Dzień dobry, jak się masz?", "cp1250"),
        ("Καλημέρα σας.", "cp1253"),
        ("こんにちは。", "cp932"),
        ("今天天气很好。", "gbk"),
        pytest.param("Plain words. " * 30_000 + TEXT, "utf-8", id="late accents in utf-8"),
        pytest.param("Plain words. " * 30_000 + TEXT, "cp1252", id="late accents in cp1252"),
    ],
)
def test_short_and_long_text_is_read_in_its_own_code_page(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize(("name", "encoding"), [("anaïs", "cp1252"), ("núñez", "cp1252"), ("да", "cp1251")])
def test_one_word_is_enough_to_read_a_config_by(name, encoding):
    text = f"voice_aliases:\n  {name}: slow\n"
    assert decode_text(text.encode(encoding), CONFIG_ENCODINGS) == text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"%PDF-1.7\n%\xe2\xe3", "pdf"),
        (b"PK\x03\x04\x14\x00", "zip"),
        (b"RIFF\x24\x00\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00", "wav"),
        ("Hello".encode("utf-16")[:-1], "truncated"),
    ],
)
def test_what_is_not_readable_text_is_refused_with_the_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        decode_text(data)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.txt: No such file"):
        read_text(tmp_path / "absent.txt")


def test_colour_codes_and_an_end_of_file_mark_do_not_make_a_file_binary():
    assert decode_text(b"\x1b[1mResult:\x1b[0m all passed.") == "\x1b[1mResult:\x1b[0m all passed."
    assert decode_text(b"Short line.\r\n\x1a") == "Short line.\n\x1a"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("size", [1, 3, 1000])
def test_after_its_first_block_a_pipe_reads_the_same_however_it_is_cut(encoding, size):
    data = (TEXT * 3).replace("\n", "\r\n").encode(encoding)
    blocks = [data[:40], *(data[offset : offset + size] for offset in range(40, len(data), size))]
    assert "".join(decode_blocks(blocks)) == TEXT * 3


def test_a_pipe_that_starts_in_ascii_goes_on_in_utf_8():
    assert "".join(decode_blocks([b"The caf", b"\xc3", b"\xa9."])) == "The café."
