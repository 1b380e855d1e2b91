import random

import av
import pytest

from streamtts.cli.say.subtitles import srt, vtt
from streamtts.link.speech import ModelInfo
from streamtts.session.text.segmenter import pieces
from streamtts_client import Word


def timed(text, start_s=0.0):
    return [Word(word, start_s + n / 4, start_s + (n + 1) / 4) for n, word in enumerate(text.split())]


def test_a_cue_ends_with_its_sentence_or_at_a_pause():
    words = timed("Ask Dr. J. Lee.” Then") + timed("你好， 世界。 Go", 3661)
    assert list(srt([words])) == [
        "1\n00:00:00,000 --> 00:00:01,000\nAsk Dr. J. Lee.”\n\n",
        "2\n00:00:01,000 --> 00:00:01,250\nThen\n\n",
        "3\n01:01:01,000 --> 01:01:01,500\n你好，世界。\n\n",
        "4\n01:01:01,500 --> 01:01:01,750\nGo\n\n",
    ]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("# The **new pier** <think>Is it? Yes.</think> is _open_ 🎉", "The new pier is open"),
        ("See [the map](https://example.com/a) — or `ask` [2][3].", "See the map — or ask."),
        ('<speak>Call <break time="1s"/> <b><spell>AB</spell></b></speak>', "Call AB"),
        ("It isn&#x27;t R&amp;D at 5 p.m. today", "It isn't R&D at 5 p.m. today"),
        ('"Done?" she asked.', '"Done?" she asked.'),
        ("Is a < b, 2 * 3 * 4 or my_long_name [sic]?", "Is a < b, 2 * 3 * 4 or my_long_name [sic]?"),
    ],
)
def test_markup_that_is_not_heard_is_not_shown(written, shown):
    info = ModelInfo(name="", sample_rate=1, features=frozenset(), max_segment_chars=200, letters_only=True)
    words, at_s = [], 0
    for word in (word for piece in pieces(written, info) for word in piece.words):
        words.append(Word(word.text, at_s, at_s := at_s + any(map(str.isalpha, word.spoken)) / 4))
    assert [cue.splitlines()[2] for cue in srt([words])] == [shown]


@pytest.mark.parametrize(("render", "ending"), [(srt, "srt"), (vtt, "vtt")])
def test_ffmpeg_reads_back_every_word_as_text_in_short_cues(render, ending, tmp_path):
    rng = random.Random(1)
    vocabulary = ["a", "longer", "well-known", "end.", "<i>", "-->", "R&D", "&lt", *["word", "another"] * 9]
    words = timed(" ".join(rng.choices(vocabulary, k=400)))
    path = tmp_path / f"out.{ending}"
    path.write_text("".join(render([words])), "utf-8")
    read, end_ms = [], 0
    with av.open(str(path)) as file:
        for packet in file.demux():
            for cue in packet.decode() if packet.size else []:
                lines = cue.dialogue.decode().replace("\u2060", "").split("\n")
                assert len(lines) <= 2 and max(map(len, lines)) <= 42
                assert packet.pts == end_ms == round(1000 * words[len(read)].start)
                read += " ".join(lines).split()
                end_ms += packet.duration
    assert read == [word.text for word in words]
