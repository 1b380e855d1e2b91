import random
import re
import sys
import threading

import pytest

from streamtts.link.errors import SpeechError
from streamtts.session.text.lexer import MAX_WORD_CHARS
from streamtts.session.text.precheck import check_text
from streamtts.session.text.segmenter import Segmenter
from streamtts.session.text.sentences import FIRST_SEGMENT_CHARS
from tests.session.text.reading import LARGE, LETTERS, PLAIN, TAGGED, cut, drain, ready, spoken

FRAGMENTS = [
    *[" "] * 25, *["word", "The", "and", "then"] * 4, "\n", "\r\n", "\n\n", "\t", "\xa0", "\x1f", "\x00", "\u200d",
    *".,!?;:\"'()[]*_`#|<>-–—…$%&/\\+=@~“”’", "Dr.", "No.", "St.", "U.S.", "p.m.", "J.", "e.g.", "NASA", "1.", "3.14",
    "$5", "million", "1999", "10:30", "555-0199", "March", "km", "2024-03-05", "½", "é", "¨", "🎉", "**", "```", "- ",
    "<|emotion:awe|>", "<|sfx:cough|>", "<|", "[pitch up. now]", "](https://example.com/a)", "www.", ".com", "&nbsp;",
    "x" * 150, "7" * 40, "q" * 600,
    "<think>", "</think>", "<!--", "-->", "<b>", "</b>", "<p>", "<spell>", "</spell>", '<a href="x y">', "[pause:1s]",
    '<break time="0.3s"/>', "[2]", "&#x27;", "&amp", "$x$", "$$", "\\(", "\\)", "\\frac{1}{2}", "<<k|æ|t>>",
    "* * *", "a.", "b.", "2.", "«", "»", "now.Your", "(A calm man)", "[laughter]", "Press", "New", "York",
    "VIII", "code", "4417", "$ x", " $", "$a =",
    "~~", "<sup>", "</sup>", "²", "][", "](data:", "]: http://", ">>", "*67",
]  # fmt: skip
PRONUNCIATIONS = {"new york": "noo yawk", "word": "wurd wurd", "The": ""}
HIDING = re.compile("</?think>|<!--|data:|http://")
OTHER_SCRIPTS = ["好", "的", "。", "！", "，", "「", "」", "नमस्ते", "।", "مرحبا", "؟", "да"]


def random_texts(info, count):
    fragments = FRAGMENTS if info.letters_only else FRAGMENTS + OTHER_SCRIPTS
    for seed in range(count):
        rng = random.Random(seed)
        # A closing tag that comes first hides what is before it, but only in a first message.
        yield rng, "<think></think>" + "".join(rng.choices(fragments, k=rng.randint(1, 120)))


@pytest.mark.parametrize("info", [PLAIN, LETTERS, LARGE], ids=["plain", "letters", "large"])
class TestAnyText:
    def test_pieces_do_not_depend_on_how_the_text_was_split(self, info):
        for rng, text in random_texts(info, 50):
            edges = sorted(rng.choices(range(len(text)), k=len(text) // 5))
            tokens = [text[start:end] for start, end in zip([0, *edges], [*edges, None])]
            options = rng.choice([{}, {"pronunciations": PRONUNCIATIONS, "language": "de"}])
            assert cut(text, info, **options) == cut(tokens, info, **options) == cut([text], info, **options), text

    def test_every_word_comes_out_once_and_every_piece_fits(self, info):
        for rng, text in random_texts(info, 200):
            text = HIDING.sub(" ", text)
            pieces = cut([text], info, pronunciations=rng.choice([{}, PRONUNCIATIONS]))
            written = "".join(word.text for piece in pieces for word in piece.words)
            assert "".join(written.split()) == "".join(text.split())
            assert all(len(piece.spoken) <= info.max_segment_chars for piece in pieces), text
            assert all(piece.spoken.startswith(word.spoken, word.start) for piece in pieces for word in piece.words)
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
        "Bake at 350°F. for an hour.",
        "Ask him—Dr. Lee knows.",
        "Write to ana@example.com today.",
        "1. Open the box.",
        "Use torch.Tensor, or numpy.Array here.",
        "Acme Inc. Chairman Lee sold hats etc. at noon.",
        "Use System.Console or Node.js at john.Smith@example.com.",
        "Er kommt am 9. Nov 2027, z. B. um acht.",
        "Vino la Sra. Ortega.",
        "Он живёт в г. Москве, т. е. дома.",
        "Зачем? — спросил он.",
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
        ["Pack socks, hats, etc.", "Lunch is at one."],
        ["It weighs 5 lbs.", "Shipping is free."],
        ["It is 72°F.", "Expect rain."],
        ["The answer is no.", "20 people tried."],
        ["It costs 3.14.", "Pay now!"],
        ['He said "stop."', "Nobody did."],
        ["(It was late.)", "We left."],
        ["hello there.", "how are you?"],
        ["यह ठीक है।", "आप कैसे हैं?"],
        ["كيف حالك؟", "أنا بخير."],
        ["« C'est fini. »", "Puis il part."],
        ["Բարև ձեզ:", "Ինչպես եք:"],
        ["Τι κάνεις;", "Καλά."],
    ],
)
def test_sentences_are_cut_apart(sentences):
    assert spoken(" ".join(sentences)) == sentences


def test_text_without_spaces_is_cut_at_its_own_stops():
    assert spoken("好的。总共12.5元！还要别的吗？") == ["好的。", "总共12.5元！", "还要别的吗？"]
    assert spoken("「はい。」そうです。") == ["「はい。」", "そうです。"]
    assert ready("好的。总") == ["好的。"]


@pytest.mark.parametrize(
    "sentences",
    [["I will check now.", "Your order has shipped.", "Thanks!", "Anything else?"], ["ሰላም ነው።", "እንዴት ነህ።"]],
)
def test_sentences_with_no_space_between_them_are_cut_apart(sentences):
    assert spoken("".join(sentences)) == sentences


def test_a_spaced_ellipsis_is_one_mark():
    assert spoken("I meant . . . well") == ["I meant... well"]


@pytest.mark.parametrize(
    ("text", "segments"),
    [
        ("a. Wash the cup\nb. Dry it", ["a. Wash the cup.", "b. Dry it"]),
        ("i. wash it\nii. dry it", ["i. wash it.", "ii. dry it"]),
        ("A. The cup\nB. The pan", ["A. The cup.", "B. The pan"]),
        ("Do this: 1. Wash 2. Dry 3. Stack", ["Do this: 1. Wash.", "2. Dry.", "3. Stack"]),
        ("a) Wash b) Dry c) Stack", ["a) Wash.", "b) Dry.", "c) Stack"]),
        ("1. Wash\n2. Count to 3. Then dry", ["1. Wash.", "2. Count to 3.", "Then dry"]),
    ],
)
def test_each_list_marker_leads_its_item(text, segments):
    assert spoken(text) == segments


def test_the_language_says_whether_a_number_with_a_stop_is_an_ordinal():
    text = "Sie wurde 3. Siegerin."
    assert spoken(text, language="de-AT") == [text]
    assert spoken(text) == ["Sie wurde 3.", "Siegerin."]


def test_short_sentences_join_a_neighbour_on_a_large_model_but_not_the_first_nor_across_paragraphs():
    long = "The morning train to the coast was late again today."
    assert spoken(f"Hi. Sure! OK. Yes.\n\nNo. {long} {long} Bye.", LARGE) == [
        "Hi.",
        "Sure! OK. Yes.",
        f"No. {long}",
        f"{long} Bye.",
    ]
    assert ready("Hi. ", LARGE) == ["Hi."]


@pytest.mark.parametrize(
    ("before", "said", "after", "rest"),
    [
        ("Your total is $1,", "Your total is", "299.99 today.", "$1,299.99 today."),
        ("It is 3.", "It is", "14 or so.", "3.14 or so."),
        ("It is unbeliev", "It is", "able.", "unbelievable."),
        ("See <a hr", "See", 'ef="x">this</a>.', "this."),
        ("Well then, ", "Well then,", "go.", "go."),
    ],
)
def test_a_stall_holds_back_only_what_may_go_on(before, said, after, rest):
    segmenter = Segmenter(PLAIN)
    segmenter.push(before)
    assert drain(segmenter) == []
    segmenter.stall(hold_word=True)
    assert drain(segmenter) == [said]
    segmenter.push(after)
    segmenter.end()
    assert drain(segmenter) == [rest]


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


def test_a_direction_holds_past_the_first_comma():
    text = "[whisper] When you get to the station, take the second train to the coast."
    assert spoken(text, TAGGED) == [text]


def test_a_sound_that_ends_a_turn_reaches_the_model():
    assert spoken("That is funny. [laughing]", LARGE) == ["That is funny.", "[laughing]"]
    assert spoken("Hi. That is funny. [laughing]", LARGE) == ["Hi.", "That is funny. [laughing]"]


def test_an_opening_description_holds_for_the_turn():
    assert spoken("(A young woman) Hi. It is (I think) late.", LARGE) == [
        "(A young woman)Hi.",
        "(A young woman)It is (I think) late.",
    ]
    assert cut(["(a) Wash it."], LARGE)[0].description == cut(["(Sorry.) Hi."], LARGE)[0].description == ""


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
        ("> _Use_ `my_name`, ~~not~~ <b>this</b>.", "Use my_name, this."),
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
    assert spoken("<|emotion:awe|> [sigh]", TAGGED) == []


@pytest.mark.parametrize("word", ["好", "чай", "مرحبا", "καλημέρα"])
@pytest.mark.parametrize("read", [lambda text: cut([text], LETTERS), lambda text: check_text(text, LETTERS, {})])
def test_a_word_that_the_model_cannot_read_is_named(word, read):
    with pytest.raises(SpeechError, match=f"English only.*'{word}'") as caught:
        read(f"The word for tea is {word}.")
    assert caught.value.code == "unsupported_text"


@pytest.mark.parametrize(
    "text",
    [
        "Чай.",
        "<think>好</think>Chai.",
        "Chai.<THINK>好",
        '<sub alias="Chai">茶</sub>.',
        '<phoneme ph="tʃaɪ">Chai</phoneme>.',
    ],
)
def test_another_script_is_no_error_where_it_is_not_read(text):
    check_text(text, LETTERS, {"чай": "Chai"})
    assert spoken(text, LETTERS, pronunciations={"чай": "Chai"}) == ["Chai."]


@pytest.mark.parametrize("unit", ["\n", " ", "<b>", "<think> a", "\x00 "])
def test_one_call_reads_a_bounded_part_of_a_text_that_says_nothing(unit):
    segmenter = Segmenter(PLAIN)
    segmenter.push(unit * 2_000_000 + "Hi. ")
    assert "Hi." not in [segmenter.pop().spoken for _ in range(100)]


@pytest.mark.parametrize("unit", ["Hi there. ", "word ", "a", "7", ". ", "[", "<|", "](", "*", "1,", "a.", "a@", "$1"])
@pytest.mark.parametrize("info", [LETTERS, TAGGED], ids=["letters", "tagged"])
def test_the_first_piece_of_a_huge_text_leaves_the_rest_unread(unit, info, monkeypatch):
    """Clean-up and spelling see a passage at a time, which is what keeps the whole linear."""
    seen = []
    monkeypatch.setattr("streamtts.session.text.sentences.clean", lambda passage: seen.append(len(passage.text)))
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
