import pytest

from streamtts.session.options import TurnOptions
from streamtts.session.text.segmenter import pieces
from tests.session.text.reading import LETTERS, PLAIN, cut, ready, spoken


@pytest.mark.parametrize(
    ("entries", "text", "heard"),
    [
        ({"SQL": "sequel"}, "**SQL**, (SQL), SQL's; MySQL, sql.", "sequel, (sequel), sequel's; MySQL, sql."),
        ({"nginx": "engine x"}, "Nginx or NGINX.", "engine x or engine x."),
        ({"don": "dawn"}, "Don, don’t.", "dawn, don’t."),
        ({"new": "noo", "new york": "NYC"}, "New  York is new.", "NYC is noo."),
        ({"C++": "see plus plus", "a.*b": r"\1"}, "C++ axb a.*b", "see plus plus axb \\1"),
        ({"cat": "dog", "dog": "cat"}, "cat dog", "dog cat"),
        ({"重庆": "崇庆"}, "我在重庆。", "我在崇庆。"),
        ({"um": ""}, "It is um late.", "It is late."),
        ({"SQL": "sequel"}, "<spell>SQL</spell>", "S Q L"),
    ],
)
def test_whole_words_and_phrases_are_replaced_once(entries, text, heard):
    assert " ".join(spoken(text, pronunciations=entries)) == heard


def test_an_entry_comes_before_cutting_and_spelling_out():
    entries = {"St. Ives": "Snives", "Acme Co.": "Acme 2"}
    assert spoken("To St. Ives by Acme Co. Bus.", LETTERS, pronunciations=entries) == ["To Snives by Acme two Bus."]


def test_words_stay_as_written():
    (piece,) = cut("In New York today.", pronunciations={"New York": "the big apple"})
    assert [word.text for word in piece.words] == ["In", "New", "York", "today."]


def test_only_the_start_of_a_phrase_waits():
    assert ready("It is new. ", pronunciations={"new york": "NYC"}) == ["It is new."]


def test_a_turns_entries_come_before_the_configs():
    (piece,) = pieces("GIF SQL", PLAIN, TurnOptions(pronunciations={"gif": "jif"}), {"GIF": "ghif", "SQL": "sequel"})
    assert piece.spoken == "jif sequel"
