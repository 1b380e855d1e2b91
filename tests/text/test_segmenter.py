import random
import re
import sys
import threading

import pytest
from msgspec.structs import replace

from streamtts.contract.speech import ModelInfo, SpeechError
from streamtts.text.lexer import MAX_WORD_CHARS
from streamtts.text.segmenter import Segmenter
from streamtts.text.sentences import FIRST_SEGMENT_CHARS

PLAIN = ModelInfo(name="plain", sample_rate=24000, features=frozenset(), max_segment_chars=200)
LETTERS = replace(PLAIN, letters_only=True)
TAGGED = replace(
    PLAIN,
    tags=r"<\|(?:emotion|prosody|sfx):\w+\|>|\[[^\[\]]+\]",
    leading_tags=r"<\|(?:emotion:\w+|prosody:(?:speed|pitch)_\w+)\|>",
)
FRAGMENTS = [
    *[" "] * 25, *["word", "The", "and", "then"] * 4, "\n", "\r\n", "\n\n", "\t", "\xa0", "\x1f", "\x00", "\u200d",
    *".,!?;:\"'()[]*_`#|<>-–—…$%&/\\+=@~“”’", "Dr.", "No.", "St.", "U.S.", "p.m.", "J.", "e.g.", "NASA", "1.", "3.14",
    "$5", "million", "1999", "10:30", "555-0199", "March", "km", "2024-03-05", "½", "é", "¨", "🎉", "**", "```", "- ",
    "<|emotion:awe|>", "<|sfx:cough|>", "<|", "[pitch up. now]", "](https://example.com/a)", "www.", ".com", "&nbsp;",
    "x" * 150, "7" * 40, "q" * 600,
]  # fmt: skip
OTHER_SCRIPTS = ["好", "的", "。", "！", "，", "「", "」", "नमस्ते", "।", "مرحبا", "؟", "да"]


def cut(pushes, info=PLAIN):
    segmenter, pieces = Segmenter(info), []
    for text in pushes:
        segmenter.push(text)
        pieces += iter(segmenter.pop, None)
    segmenter.flush()
    pieces += iter(segmenter.pop, None)
    assert not segmenter.pending
    return [piece for piece in pieces if piece.words or piece.spoken or piece.pause_s]


def spoken(text, info=PLAIN):
    """What the model is given when `text` arrives a character at a time."""
    return [piece.spoken for piece in cut(text, info) if piece.spoken]


def ready(text, info=PLAIN):
    """What can be spoken with no flush."""
    segmenter = Segmenter(info)
    segmenter.push(text)
    return [piece.spoken for piece in iter(segmenter.pop, None) if piece.spoken]


def random_texts(info, count):
    fragments = FRAGMENTS if info.letters_only else FRAGMENTS + OTHER_SCRIPTS
    for seed in range(count):
        rng = random.Random(seed)
        yield rng, "".join(rng.choices(fragments, k=rng.randint(1, 120)))


@pytest.mark.parametrize("info", [PLAIN, LETTERS, TAGGED], ids=["plain", "letters", "tagged"])
class TestAnyText:
    def test_pieces_do_not_depend_on_how_the_text_was_split(self, info):
        for rng, text in random_texts(info, 80):
            edges = sorted(rng.choices(range(len(text)), k=len(text) // 5))
            tokens = [text[start:end] for start, end in zip([0, *edges], [*edges, None])]
            assert cut(text, info) == cut(tokens, info) == cut([text], info), text

    def test_every_word_comes_out_once_and_every_piece_fits(self, info):
        for _, text in random_texts(info, 300):
            pieces = cut([text], info)
            written = "".join(word.text for piece in pieces for word in piece.words)
            assert "".join(written.split()) == "".join(text.split())
            assert all(len(piece.spoken) <= info.max_segment_chars for piece in pieces), text
            if info.letters_only:
                assert all(re.fullmatch(r"[A-Za-z ',.;:!?-]*", piece.spoken) for piece in pieces), text

    def test_every_plain_word_is_said_once_and_in_order(self, info):
        rng = random.Random(0)
        words = ["".join(rng.choices("aeiou", k=rng.randint(3, 12))) for _ in range(2000)]
        text = "".join(word + rng.choice([" "] * 30 + [", ", ". ", "? ", "\n", " 🎉 ", "** "]) for word in words)
        assert re.findall("[a-z]+", " ".join(piece.spoken for piece in cut([text], info))) == words


@pytest.mark.parametrize(
    "sentence",
    [
        "Dr. Okafor owes $3.14 by 5 p.m. today.",
        "J. R. R. Tolkien met Mr. and Mrs. Smith on St. Giles.",
        "The U.S. Army arrives at 9 a.m. Friday.",
        "See Fig. 3 or No. 12 (e.g. Version 2.0.1).",
        '"Really?" she asked.',
        "Well... maybe not.",
        "Ask him—Dr. Lee knows.",
        "Write to ana@example.com today.",
        "1. Open the box.",
        "Thanks for calling us today, John.",
        "The morning train to the coast was late again because of the heavy rain.",
    ],
)
def test_one_sentence_stays_one_segment(sentence):
    assert spoken(sentence) == [sentence]


@pytest.mark.parametrize(
    "sentences",
    [
        ["We close at 5 p.m.", "Then we go home."],
        ["No.", "Not today."],
        ["The answer is no.", "20 people tried."],
        ["It costs 3.14.", "Pay now!"],
        ['He said "stop."', "Nobody did."],
        ["(It was late.)", "We left."],
        ["hello there.", "how are you?"],
        ["यह ठीक है।", "आप कैसे हैं?"],
        ["كيف حالك؟", "أنا بخير."],
    ],
)
def test_sentences_are_cut_apart(sentences):
    assert spoken(" ".join(sentences)) == sentences


def test_text_without_spaces_is_cut_at_its_own_stops():
    assert spoken("好的。总共12.5元！还要别的吗？") == ["好的。", "总共12.5元！", "还要别的吗？"]
    assert spoken("「はい。」そうです。") == ["「はい。」", "そうです。"]
    assert ready("好的。总") == ["好的。"]


def test_speech_starts_as_soon_as_a_sentence_is_certain():
    assert ready("It costs 3.") == []
    assert ready("It costs 3. ") == ["It costs 3."]


def test_only_the_first_segment_ends_at_a_comma():
    sentence = "When you get to the station, take the second train to the coast."
    assert spoken(f"{sentence} {sentence}") == [
        "When you get to the station,",
        "take the second train to the coast.",
        sentence,
    ]


def test_text_with_no_punctuation_is_spoken_before_it_ends_and_starts_short():
    first, second, *_ = ready("we walked down to the river and sat there for a while " * 10)
    assert len(first) <= FIRST_SEGMENT_CHARS < len(second)
    assert second.startswith(("and ", "while "))


def test_a_sentence_just_over_the_limit_leaves_no_stray_word():
    *_, last = spoken("Hi. " + "word " * 40 + "end.")
    assert 20 < len(last) < 100


def test_length_is_measured_after_spelling_out():
    pieces = spoken("777,777 " * 8, LETTERS)
    assert len(pieces) > 2
    assert " ".join(pieces).count("seven hundred and seventy-seven") == 16


def test_a_giant_word_is_said_in_full_and_accents_stay_on_their_letters():
    word = "e\u0301" * 200
    pieces = spoken(word)
    assert "".join(pieces) == word
    assert all(piece.startswith("e") and len(piece) <= 200 for piece in pieces)


def test_flush_speaks_what_is_waiting_and_the_turn_goes_on():
    segmenter = Segmenter(PLAIN)
    segmenter.push("Your gate is B twelve")
    assert segmenter.pop() is None and segmenter.pending
    segmenter.flush()
    segmenter.push(" and boarding")
    assert [piece.spoken for piece in iter(segmenter.pop, None)] == ["Your gate is B twelve"]
    segmenter.push(" has begun. ")
    assert segmenter.pop().spoken == "and boarding has begun."
    assert segmenter.pop() is None and not segmenter.pending


def test_tags_stay_whole_and_leading_ones_repeat_until_replaced():
    text = "<|emotion:awe|><|prosody:speed_slow|>Look. <|sfx:cough|>Ahem [low. slow] there. <|emotion:fear|>Run! Go!"
    assert spoken(text, TAGGED) == [
        "<|emotion:awe|><|prosody:speed_slow|>Look.",
        "<|emotion:awe|><|prosody:speed_slow|><|sfx:cough|>Ahem [low. slow] there.",
        "<|prosody:speed_slow|><|emotion:fear|>Run!",
        "<|emotion:fear|><|prosody:speed_slow|>Go!",
    ]


def test_links_and_task_boxes_are_not_taken_for_tags():
    assert spoken("- [x] Done", TAGGED) == ["Done"]
    assert spoken("Read [the guide](https://example.com) [laughs] now.", TAGGED) == ["Read the guide [laughs] now."]


def test_structural_tokens_are_ordinary_text():
    assert spoken("Type <|audio|> here.", TAGGED) == ["Type <|audio|> here."]


@pytest.mark.parametrize(
    ("text", "heard"),
    [
        ("## Plan\n- **Don't** wait 🎉", "Plan. Don't wait"),
        ("See [the docs](https://example.com/a_(b)) and ![a cat](cat.png).", "See the docs and a cat."),
        (f"See [the docs](https://example.com/{'a' * 400}) now.", "See the docs now."),
        ("请看[文档](https://example.com)。", "请看文档。"),
        ("So 4 * 5 is 20, and 2*3 is *six*.", "So 4 × 5 is 20, and 2×3 is six."),
        ("> _Use_ `my_name`, ~~not~~ <b>this</b>.", "Use my_name, not this."),
        ("| Item | Cost |\n|---|--:|\n| Tea | 3 |\n\n---\nDone.", "Item, Cost. Tea, 3. Done."),
        ("Run:\n```bash\nmake test\n```\n* [x] Done[^1]", "Run: make test. Done"),
        ("Good👍🏽job 👨‍👩‍👧 ❤️‍🔥 🇫🇷 :) today.", "Good job today."),
        ("A\x00 be\xadll\x07 \x1b[31mrang\x1b[0m\ufeff.", "A bell rang."),
        ("A line that was\nwrapped here.", "A line that was wrapped here."),
        ("# Setup\r\n\r\nnpm is\r\nneeded", "Setup. npm is needed"),
        ("|Item|Cost|\n|-|:-:|\n|Tea|3|", "Item, Cost. Tea, 3"),
        ("```hello``` is $$4*n$$", "hello is 4×n"),
        ("می\u200cخواهم", "می\u200cخواهم"),
    ],
)
def test_markdown_emoji_and_control_characters_are_not_read_out(text, heard):
    assert " ".join(spoken(text)) == heard


@pytest.mark.parametrize("info", [PLAIN, LETTERS, TAGGED], ids=["plain", "letters", "tagged"])
@pytest.mark.parametrize("text", ["", " \n", "...", "👍", "?! —", "***\n```", "\x00\u200b"])
def test_text_with_nothing_to_say_does_not_reach_the_model(text, info):
    assert spoken(text, info) == []


def test_tags_alone_do_not_reach_the_model():
    assert spoken("<|emotion:awe|> [pause]", TAGGED) == []


@pytest.mark.parametrize("text", ["好的。", "Say привет now.", "مرحبا", "καλημέρα"])
def test_a_script_that_the_model_cannot_read_is_an_error(text):
    with pytest.raises(SpeechError, match="English only") as caught:
        cut([text], LETTERS)
    assert caught.value.code == "unsupported_text"


@pytest.mark.parametrize("unit", ["Hi there. ", "word ", "a", "7", ". ", "[", "<|", "](", "*", "1,", "a.", "a@", "$1"])
@pytest.mark.parametrize("info", [LETTERS, TAGGED], ids=["letters", "tagged"])
def test_the_first_piece_of_a_huge_text_leaves_the_rest_unread(unit, info, monkeypatch):
    """Clean-up and spelling see a passage at a time, which is what keeps the whole linear."""
    seen = []
    monkeypatch.setattr("streamtts.text.sentences.clean", lambda passage: seen.append(len(passage.text)))
    segmenter = Segmenter(info)
    segmenter.push(unit * 1_000_000)
    while not segmenter.pop().words:
        pass
    assert 0 < sum(seen) < FIRST_SEGMENT_CHARS + 2 * MAX_WORD_CHARS


def test_segmenting_never_hands_the_gil_to_another_thread():
    """Each handover would stall the event loop for as long as the engine's thread stays busy."""
    turns, done = [], threading.Event()

    def rival():
        while not done.wait(1e-6):
            turns.append(None)

    text = "## Plan\nDr. Lee owes **$3.14** to www.example.com, [sighs] “today”. " * 50
    cut([text], LETTERS)  # whatever is loaded on first use
    thread, interval_s = threading.Thread(target=rival), sys.getswitchinterval()
    sys.setswitchinterval(600)
    thread.start()
    try:
        before = len(turns)
        cut([text], LETTERS), cut([text], TAGGED)
        assert len(turns) == before
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval_s)
