import textwrap

import pytest

from streamtts.session.text.wrapping import unwrap

PARAGRAPH = (
    "The ferry to Orkney leaves at nine, and Dr. Okafor says that we must be at the well-known pier in Aberdeen by "
    "eight. I think that Maria has the tickets. If not, Tom will buy 3 more from the office on Market Street."
)


def test_hard_wrapped_lines_are_joined_at_any_width():
    for width in range(40, 121):
        wrapped = textwrap.fill(PARAGRAPH, width, break_on_hyphens=False)
        assert unwrap(f"{wrapped}\n\n{wrapped}\n") == f"{PARAGRAPH}\n\n{PARAGRAPH}\n", width


@pytest.mark.parametrize(
    "text",
    [
        "Shopping\nMilk\nEggs",
        " a piece of a stream ",
        f"Chapter One\n{PARAGRAPH}",
        f"{PARAGRAPH}\n- first\n2. second",
        "# A heading that is long enough to pass for a wrapped line\nBody text.",
    ],
)
def test_lines_that_were_ended_on_purpose_stay(text):
    assert unwrap(text) == text


@pytest.mark.parametrize(
    ("text", "joined"),
    [
        ("We need more infor-\nmation on the ﬁrst oﬃce.", "We need more information on the first office."),
        ("We need more infor\xad\nma\x02tion.", "We need more information."),
        (
            "They signed the treaty with the old Austro-\nHungarian court.",
            "They signed the treaty with the old Austro-Hungarian court.",
        ),
        ("It went on to the\n\n12\n\n\fnext page.\n\f13\nA new one.", "It went on to the next page.\n\nA new one."),
    ],
)
def test_text_from_a_pdf_loses_the_marks_of_its_pages(text, joined):
    assert unwrap(text) == joined
