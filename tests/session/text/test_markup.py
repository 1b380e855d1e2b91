import pytest

from streamtts.session.text.hidden import MAX_ENCLOSED_CHARS
from streamtts.session.text.lexer import WINDOW_CHARS
from streamtts.session.text.packing import MAX_PAUSE_S
from streamtts.session.text.segmenter import Segmenter
from tests.session.text.reading import PLAIN, TAGGED, cut, drain, ready, spoken


def with_pauses(text, info=PLAIN, **options):
    """The segments, and between them the seconds of silence."""
    heard = []
    for piece in cut(text, info, **options):
        if piece.pause_s:
            before_s = heard.pop() if heard and isinstance(heard[-1], float) else 0.0
            heard.append(round(before_s + piece.pause_s, 3))
        if piece.spoken:
            heard.append(piece.spoken)
    return heard


@pytest.mark.parametrize(
    ("text", "heard"),
    [
        ("It carries eight lanes [2][3].", "It carries eight lanes."),
        ("It opened.[1, 2] See the data here【4:0†source】. [3]", "It opened. See the data here."),
        ("It is long ([1](https://example.com)).", "It is long."),
        ("The list is [1, 2], so x[1] is 2.", "The list is 1, 2, so x 1 is 2."),
        ("It prints [1, 2] and we get [3].", "It prints 1, 2 and we get 3."),
        ("For example [1, 2], within [1, 5].", "For example 1, 2, within 1, 5."),
        ("Type [1] for ids=[2, 3].", "Type 1 for ids=2, 3."),
        ("The <think> token comes first, and </think> last.", "The think token comes first, and last."),
        ("| Big | - | 5 |", "Big, 5"),
        ("Scores [85, 90, 77] rose [4, 12].", "Scores 85, 90, 77 rose 4, 12."),
        (
            "Then items[2] is empty, as are matrix[1][3] and slot [4].",
            "Then items 2 is empty, as are matrix 1 3 and slot 4.",
        ),
        ("It has eight lanes.[2] It is “long.”[3][4]", "It has eight lanes. It is “long.”"),
        (
            'See [the map][map] or [this][1].\n\n[map]: https://example.com/a "A map"\nDone.',
            "See the map or this. Done.",
        ),
        ("It is ~~very wrong~~ right, <del>no</del> really.", "It is right, really."),
        (f"See ![chart](data:image/png;base64,{'Ab9+' * 500}). Bye.", "See chart. Bye."),
        (f'See <img src="data:image/png;base64,{"Ab9+" * 500}"> it.', "See it."),
        ("It is 10<sup>6</sup> or 12 m<sup>2</sup>, the 2<sup>nd</sup>.", "It is 10⁶ or 12 m², the 2nd."),
        ("He said << come in >>. Go to File > Save as > Copy.", "He said come in. Go to File, Save as, Copy."),
        ("Run <tool> with <details> first.", "Run with first."),
        ("Call sum([1, 2]) on rows [[1, 2], [3, 4]].", "Call sum(1, 2) on rows 1, 2, 3, 4."),
        ("Add a <script> tag, or a <p> element. End with </script>.", "Add a script tag, or a p element. End with."),
        ("<p> tagged</p> <b>block</b> it", "tagged. block it"),
        ("<think>Check the hours.</think> It opens at nine.", "It opens at nine."),
        ('Hi.<details type="reasoning">\n<summary>A.</summary>\n\nB. </details>Bye.<!-- C. -->', "Hi. Bye."),
        ("Write `<think>` first.", "Write <think> first."),
        ("It isn&#x27;t. We&rsquo;ll go, it&#8217;s R&amp;D.", "It isn't. We’ll go, it’s R&D."),
        ('See <a href="https://example.com">the guide</a>. <laugh/>', "See the guide."),
        ("It is un<b>believ</b>able, H<sub>2</sub>O.", "It is unbelievable, H2O."),
        ('<emotion value="happy"/><prosody rate="slow">Hello</prosody>!', "Hello!"),
        ("Solve $2x + 1 = 7$ first.", "Solve 2 x + 1 = 7 first."),
        (r"Take \(\frac{3}{4}\) or $$\alpha \leq x^2$$.", "Take 3/4 or α ≤ x²."),
        ("Press * to go back. Dial *67. Use the * key.", "Press star to go back. Dial star 67. Use the star key."),
        (r"So $area = width \times height$.", "So area = width × height."),
        (r"Let $ x $ be $ \sqrt[3]{8} + 1 $.", "Let x be ∛ 8 + 1."),
        ("Use *67 to hide. So *20 people came. Then more.*", "Use star 67 to hide. So 20 people came. Then more."),
        ("Press **Start**, then hit *save*.", "Press Start, then hit save."),
        ("<spell>4417</spell>", "4 4 1 7"),
        ('<say-as interpret-as="characters">ABC</say-as>', "A B C"),
        ('<speak>The <sub alias="World Wide Web">WWW</sub>.</speak>', "The World Wide Web."),
        ('<phoneme ph="ʃɪˈvɔːn">Siobhan</phoneme> has a <<k|æ|t>>.', "Siobhan has a kat."),
        ("So [laughter] funny [clears throat] really.", "So funny really."),
        ("He wrote it [sic] twice.", "He wrote it sic twice."),
    ],
)
def test_markup_is_read_for_its_meaning(text, heard):
    assert " ".join(spoken(text)) == heard


@pytest.mark.parametrize(
    "text",
    [
        "If a < b and c > d.",
        "If a<b and c>d.",
        "Loop while x != Y.",
        "A List<String>, <Enter>.",
        "It is $5 and $7.",
        "From $5-$10 or $5/$6.",
        "Pay $1.50, or 8 R$.",
        "Entre 10 $ ou 20 $ ici.",
        "Add $ 5 + $ 10 = $ 15.",
        "So $5 = one tea, or 7$.",
        "Set $HOME and $PATH.",
        "AT&T has R&D; so do we.",
    ],
)
def test_text_that_only_looks_like_markup_stays(text):
    assert spoken(text) == [text]


@pytest.mark.parametrize("opener", ['<a href="', "<spell>", "[pause", "$$", r"\[", "](", "&amp"])
def test_an_unclosed_tag_holds_back_a_bounded_amount(opener):
    assert "It is late." in ready(f"{opener} " + "It is late. " * (WINDOW_CHARS // 10))


@pytest.mark.parametrize(
    "text",
    [
        "Hi. <think>secret",
        "Hi. <Think>secret</THINK >",
        "Hi. <think>" + "secret " * MAX_ENCLOSED_CHARS + "</think>",
        "`Hi.`<think>secret</think>",
        "<think> token by token, secret</think>Hi.",
        "<seed:think>secret</seed:think>Hi.[THINK]secret[/THINK]",
        '<tool name="weather">secret</tool><tool_result>secret</tool_result>Hi.',
        'Hi. <details type="reasoning">secret',
        "Hi.<!-- secret --><style>secret</style>",
    ],
    ids=lambda text: text[:30],
)
def test_reasoning_and_tool_calls_are_neither_said_nor_sent_back_as_words(text):
    for pushes in ([text], [text[at : at + 3] for at in range(0, len(text), 3)]):
        pieces = cut(pushes)
        assert [piece.spoken for piece in pieces if piece.spoken] == ["Hi."]
        assert [word.text.strip("`") for piece in pieces for word in piece.words] == ["Hi."]


@pytest.mark.parametrize(
    ("text", "heard"),
    [
        ("First check the hours.</think>We open at nine.", "We open at nine."),
        ("First.\n</THINK>\n\nWe open.", "We open."),
        ("End it with </think> always.", "End it with always."),
        ("Type `</think>` last.", "Type </think> last."),
    ],
)
def test_a_first_message_may_hold_reasoning_whose_opening_tag_was_in_the_prompt(text, heard):
    assert " ".join(piece.spoken for piece in cut([" ", text])) == heard


def test_a_tag_that_may_be_a_placeholder_is_spoken_once_it_is_too_long_or_the_text_has_ended():
    assert ready("<details>" + "It is late. " * 100) == []
    assert "It is late." in ready("<details>" + "It is late. " * (MAX_ENCLOSED_CHARS // 11))


def test_a_footnotes_mark_is_silent_and_hides_no_stop():
    text = "They signed that spring.¹ Trade returned.<sup>2</sup> It grew."
    assert spoken(text) == ["They signed that spring.", "Trade returned.", "It grew."]


def test_prose_that_names_a_tag_does_not_wait_for_it_to_close():
    assert ready("Add a <style> block. Then ") == ["Add a style block."]


def test_a_block_stays_hidden_across_flushes_and_timeouts():
    segmenter = Segmenter(PLAIN)
    for text, halt in [("Hi <think>One. ", segmenter.flush), ("Two. ", segmenter.cut), ("</think>Bye.", segmenter.end)]:
        segmenter.push(text)
        halt()
    assert drain(segmenter) == ["Hi", "Bye."]


@pytest.mark.parametrize(
    ("tag", "seconds"),
    [
        ('<break time="2s"/>', 2),
        ("<break time='700ms' />", 0.7),
        ('<break strength="strong"/>', 0.7),
        ("[pause:1.5s]", 1.5),
        ("[pause:1s] [pause:250ms]", 1.25),
        ('<break time="soon"/>', 0.4),
        ("[pause:999999s][pause:9s]", MAX_PAUSE_S),
        ("[pause:50ms]\n\n", 0.05),
    ],
)
@pytest.mark.parametrize("info", [PLAIN, TAGGED], ids=["plain", "tagged"])
def test_a_pause_that_is_asked_for_takes_the_place_of_the_natural_one(tag, seconds, info):
    assert with_pauses(f"Please hold. {tag} Thanks.", info) == ["Please hold.", seconds, "Thanks."]


def test_a_pause_may_stand_anywhere():
    assert with_pauses("[pause:1s]One[pause:2s]two.[pause:3s]") == [1, "One", 2, "two.", 3]


def test_larger_breaks_get_longer_pauses_which_follow_the_speed():
    text = "# Title\nOne. Two\nThree.\n\nFour.\n\n* * *\n\nFive.\n\n"
    assert with_pauses(text) == ["Title.", 0.6, "One.", 0.2, "Two.", 0.3, "Three.", 0.6, "Four.", 1, "Five."]
    assert with_pauses("<speak><p><s>A</s><s>B</s></p><p>C</p></speak>", speed=2) == ["A.", 0.1, "B.", 0.3, "C."]


def test_a_cut_within_a_sentence_gets_no_pause():
    assert with_pauses("When you get to the station, take the second train.") == [
        "When you get to the station,",
        "take the second train.",
    ]
