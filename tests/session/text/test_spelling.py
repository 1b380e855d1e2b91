import pytest

from streamtts.session.text.segmenter import pieces
from tests.session.text.reading import LETTERS, TAGGED, spoken


def said(text):
    """Less the final stop that a text with none is given."""
    words = " ".join(piece.spoken for piece in pieces(text, LETTERS) if piece.spoken).lower()
    return words if text.endswith(".") else words.removesuffix(".")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0, 42, 1,205 and 3.14", "zero, forty-two, one thousand two hundred and five and three point one four"),
        ("-7, .5 and 007", "minus seven, point five and zero zero seven"),
        ("5000000 or 4815162", "five million or four eight one five one six two"),
        ("the 1st, 22nd and 100th", "the first, twenty-second and one hundredth"),
        ("in 1999, 2005 and the 1980s", "in nineteen ninety-nine, two thousand and five and the nineteen eighties"),
        ("1990-1995", "nineteen ninety to nineteen ninety-five"),
        ("pages 5–10", "pages five to ten"),
        ("1/2 or 2 3/4 or 1½", "one half or two and three quarters or one and a half"),
        ("open 24/7", "open twenty-four seven"),
        ("version 1.2.3", "version one dot two dot three"),
        ("COVID-19", "covid nineteen"),
        ("2 000 000", "two million"),
        ("the 2000s", "the two thousands"),
        ("Henry VIII, World War II, Chapter XIV", "henry the eighth, world war two, chapter fourteen"),
        ("World War I ended", "world war one ended"),
        ("Tell Henry I liked the Part I read", "tell henry i liked the part i read"),
        ("10⁶, 10⁻³", "ten to the power of six, ten to the power of minus three"),
        ("10²³ or 5²", "ten to the power of twenty-three or five squared"),
        ("9-4=5", "nine minus four equals five"),
        ("№ 45", "number forty-five"),
        (r"$x^2 - 1 = \frac{3}{4}$", "ex squared minus one equals three quarters"),
        ("１２ or ٣", "twelve or three"),
    ],
)
def test_numbers(text, words):
    assert said(text) == words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("$1, $3.14 or $0.01", "one dollar, three dollars and fourteen cents or one cent"),
        ("£2.50 or 20 €", "two pounds and fifty pence or twenty euros"),
        ("$2.5 million, $5k", "two point five million dollars, five thousand dollars"),
        ("$5-$10/month", "five dollars to ten dollars per month"),
        ("$5-10 million", "five to ten million dollars"),
        ("$3M-$5M", "three million dollars to five million dollars"),
        ("250-1250 mg", "two hundred and fifty to one thousand two hundred and fifty milligrams"),
        ("for 30s in the 30s", "for thirty seconds in the thirties"),
        ("-$1999", "minus one thousand nine hundred and ninety-nine dollars"),
        ("up 12.5%", "up twelve point five percent"),
        ("1 km, 21 km, 60mph", "one kilometer, twenty-one kilometers, sixty miles per hour"),
        ("-3°C at 6 ft. today", "minus three degrees celsius at six feet today"),
        ("₹1,20,000", "one hundred and twenty thousand rupees"),
        ("€45,50 or 1.200,50 €", "forty-five euros and fifty cents or one thousand two hundred euros and fifty cents"),
        ("$15/mo, 40 m³/hr", "fifteen dollars per month, forty cubic meters per hour"),
        ("21ºC, 59 ㎡, 50 mbps", "twenty-one degrees celsius, fifty-nine square meters, fifty megabits per second"),
        ("25 x 7 m", "twenty-five by seven meters"),
        ("49 µm", "forty-nine micrometers"),
        ("€2.500 or 1.000 €", "two thousand five hundred euros or one thousand euros"),
        ("the 2020 SEC filing", "the twenty twenty ess ee see filing"),
        ("20 m²", "twenty square meters"),
    ],
)
def test_money_and_measures(text, words):
    assert said(text) == words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("2024-03-05", "march fifth, twenty twenty-four"),
        ("3/14/2023", "march fourteenth, twenty twenty-three"),
        ("25/12/2023", "december twenty-fifth, twenty twenty-three"),
        ("Jan. 5, 1999", "january fifth, nineteen ninety-nine"),
        ("May 5-7, 2025", "may fifth to seventh, twenty twenty-five"),
        ("5–7 May or June 1st-3rd", "the fifth to the seventh of may or june first to third"),
        ("4 July 1776", "the fourth of july seventeen seventy-six"),
        ("10:05am, 9:00 PM, 3:00", "ten oh five ay em, nine pee em, three o'clock"),
        ("14:30 or 9am-5pm", "fourteen thirty or nine ay em to five pee em"),
        ("(555) 123-4567", "five five five, one two three, four five six seven"),
        ("555-0199", "five five five, zero one nine nine"),
        ("+44 20 7946 0958", "plus four four, two zero, seven nine four six, zero nine five eight"),
        ("Call 911", "call nine one one"),
        ("(202)-555-0143", "two zero two, five five five, zero one four three"),
        ("+1-202-555-0143", "plus one, two zero two, five five five, zero one four three"),
        ("+1(202) 555-0143", "plus one, two zero two, five five five, zero one four three"),
        ("+44 7700 900123", "plus four four, seven seven zero zero, nine zero zero one two three"),
        ("+34 612345678", "plus three four, six one two three four five six seven eight"),
        ("1.800.555.0143", "one, eight zero zero, five five five, zero one four three"),
        ("202 555-0143", "two zero two, five five five, zero one four three"),
        ("07700 900123", "zero seven seven zero zero, nine zero zero one two three"),
        ("1-800-FLOWERS", "one, eight hundred, flowers"),
        ("Dial *67", "dial star six seven"),
        ("9:00 am - 5:30 pm", "nine ay em to five thirty pee em"),
        ("JAN 12 2027", "january twelfth twenty twenty-seven"),
        ("SEPT. 15", "september fifteenth"),
        ("24.03.2027", "march twenty-fourth, twenty twenty-seven"),
        ("expires 09/27", "expires september twenty twenty-seven"),
        ("7.45 p.m.", "seven forty-five pee em."),
    ],
)
def test_dates_times_and_phone_numbers(text, words):
    assert said(text) == words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ending in 4417", "ending in four four one seven"),
        ("code is 482913", "code is four eight two nine one three"),
        ("Dayton, OH 45402", "dayton, ohio four five four zero two"),
        ("192.168.0.1", "one nine two dot one six eight dot zero dot one"),
        ("A1B2-99X7", "ay one bee two, nine nine ex seven"),
        ("2788 N Oak Dr", "twenty-seven eighty-eight north oak drive"),
        ("<spell>AB-12</spell>", "ay bee dash one two"),
        ('<say-as interpret-as="ordinal">3</say-as>', "third"),
        ('<say-as interpret-as="cardinal">1100</say-as>', "one thousand one hundred"),
        ('<say-as interpret-as="date" format="dmy">3/4/2025</say-as>', "april third, twenty twenty-five"),
        ("It ends with 250 guests", "it ends with two hundred and fifty guests"),
        ("a lease ending in 2026", "a lease ending in twenty twenty-six"),
        ("status code 500", "status code five hundred"),
        ("I typed the code 100 times", "i typed the code one hundred times"),
    ],
)
def test_codes_are_read_by_character_and_counts_are_not(text, words):
    assert said(text) == words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "Dr. Okafor owes $3.14 by 5 p.m. today.",
            "doctor okafor owes three dollars and fourteen cents by five pee em today.",
        ),
        ("J. K. Rowling left the U.S.", "jay kay rowling left the you ess."),
        ("NASA has an API, OK?", "nasa has an ay pee eye, okay?"),
        ("DO NOT STOP", "do not stop"),
        ("A man and I took plan A to gate B12.", "a man and i took plan ay to gate bee twelve."),
        ("12 Main St. in St. Louis", "twelve main street in saint louis"),
        ("Mrs. Lee vs. Mr Li, e.g. No. 5, etc.", "missus lee versus mister li, for example number five, et cetera."),
        ("No. Say no.", "no. say no."),
        ("AT&T & C++", "ay tee and tee and see plus plus"),
        ("4 * 5 = 20, x ≤ π", "four times five equals twenty, ex at most pi"),
        ("10 - 4 = 6", "ten minus four equals six"),
        ("ana_lee@example.com.", "ana underscore lee at example dot com."),
        ("https://example.org/my-page", "example dot org slash my dash page"),
        ("“It’s a café”—he said (twice).", "it's a cafe, he said, twice."),
        ("THE OLD OWL SAT ON THE FBI FAQ.", "the old owl sat on the eff bee eye eff ay cue."),
        ("Visit example.ca.", "visit example dot see ay."),
        ("Straße, Søren", "strasse, soren"),
    ],
)
def test_abbreviations_symbols_and_addresses(text, words):
    assert said(text) == words


@pytest.mark.parametrize(("text", "segment"), [("Hi", "Hi."), ("Hi (again)", "Hi, again."), ("Hi?", "Hi?")])
def test_a_text_with_no_final_stop_is_given_one(text, segment):
    assert spoken(text, LETTERS) == [segment]


@pytest.mark.parametrize("form", ["{}", "${}", "{}th", "0.{}", "{} km", "${} million"])
def test_a_huge_number_is_read_digit_by_digit(form):
    assert said(form.format("7" * 5000)).split().count("seven") == 5000


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("We close Mar-May.", "We close March to May."),
        ("From Jan. – Mar. we close.", "From January to March we close."),
        ("It runs June—August, Mon to Fri.", "It runs June to August, Monday to Friday."),
        ("Order #A7X-4492.", "Order number ay seven ex, four four nine two."),
        ("Your ticket is 48213.", "Your ticket is four eight two one three."),
        ("Your order is 15000 units.", "Your order is fifteen thousand units."),
        ("Bring two I9s and W-6s.", "Bring two I nines and double-you sixes."),
        ("It is 12,5 degrees, or 3,25%.", "It is twelve point five degrees, or three point two five percent."),
        ("Use 10 kΩ or 1 Ω.", "Use ten kilohms or one ohm."),
        ("So 1.5m people ran 100m.", "So one point five million people ran one hundred meters."),
        ("Buy two 10m cables.", "Buy two ten meters cables."),
        ("On 5 March Dr. Lee came.", "On the fifth of March doctor Lee came."),
        ("It is 10<sup>6</sup>.", "It is ten to the power of six."),
        ("It is 12 m<sup>2</sup>.", "It is twelve square meters."),
    ],
)
def test_ranges_identifiers_units_and_titles(text, said):
    assert " ".join(spoken(text, LETTERS)) == said


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Zoë pays $3.14 (12%).", "Zoë pays three dollars and fourteen cents (twelve percent)."),
        ("It is 10:05:30.", "It is ten oh five and thirty seconds."),
        ("NASA's 5-year plan — “好” — is 2½ km.", "NASA's five-year plan — “好” — is two and a half kilometers."),
        ("<|emotion:awe|>It is 1999.", "<|emotion:awe|>It is nineteen ninety-nine."),
    ],
)  # fmt: skip
def test_spell_out_gives_any_model_the_words_and_leaves_the_rest(text, said):
    assert " ".join(spoken(text, TAGGED, spell_out=True)) == said
    assert " ".join(spoken(text, TAGGED)) == text
