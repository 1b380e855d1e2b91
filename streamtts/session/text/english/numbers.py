"""Numbers in English words, and the rules for those that no rule for dates, codes or measures has taken."""

from num2words import num2words

from streamtts.session.text.patterns import Match, Pattern
from streamtts.session.text.tokens import Rules

# Grouped in threes, or in the Indian way, or not at all.
NUMBER = r"(?:\d{1,3}(?:,\d{3})++(?!\d)|\d\d?(?:,\d\d(?=,))++,\d{3}(?!\d)|\d++)(?:\.\d++)?+"
START = r"(?<!\d|\d[.,])"
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_ROMAN = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}
_NUMERAL = r"(?=[IVX]\b|[IVXLC]{2})C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})\b(?<=[IVXLC])"
_COUNTED = (
    "Act|Appendix|Article|Book|Bowl|Chapter|Class|Episode|Grade|Level|Mark|Part|Phase|Scene|Section|Stage|Tier|Title"
    "|Type|Volume|War"
)
# As in "the Part I liked", but not "Part I of" or "Type I diabetes".
_PRONOUN = r"(?<!(?i:World War|Type|Phase|Stage|Class|Grade|Tier)\s)I\s(?!(?:of|and|is|to|in|\w\w++s)\b)\p{Ll}"
_RULERS = (
    "Alexander|Alfonso|Benedict|Catherine|Charles|Clement|Constantine|Edward|Elizabeth|Felipe|Ferdinand|Francis"
    "|Frederick|George|Gregory|Henry|Innocent|Ivan|James|John|Leo|Louis|Mary|Napoleon|Nicholas|Paul|Peter|Philip|Pius"
    "|Ramesses|Richard|Wilhelm|William"
)
_DAY_FIRST = Pattern(r"(\d\d?)[\-./](\d\d?)[\-./](\d{4})")
_SMALL_INTEGER = Pattern(r"[0-9]{1,15}")


def say(words: str) -> str:
    """Sets words apart from their neighbours."""
    return f" {words} "


def digits(text: str) -> str:
    return " ".join(_DIGITS[int(digit)] for digit in text if digit.isdigit())


def words(number: int | str, form: str = "cardinal") -> str:
    return num2words(int(number), to=form).replace(",", "")


def quantity(written: str) -> str:
    """Codes are read digit by digit: leading zeros, or many digits that are neither grouped nor round."""
    whole, _, fraction = written.partition(".")
    bare = whole.replace(",", "")
    is_code = bare.startswith("0") or len(bare) > 21 or (whole == bare and len(bare.rstrip("0")) > 6)
    said = digits(bare) if is_code else words(bare)
    return f"{said} point {digits(fraction)}" if fraction else said


def written_as(kind: str, text: str, order: str) -> str:
    """Writes a number so that it is read as SSML's `say-as` asks: 1,999 is no year, and 3rd is an ordinal."""
    if kind == "date" and order == "dmy" and (date := _DAY_FIRST.fullmatch(text)):
        return f"{date[3]}-{date[2]:0>2}-{date[1]:0>2}"
    if kind not in ("cardinal", "number", "ordinal") or not _SMALL_INTEGER.fullmatch(text):
        return text
    return words(text, "ordinal_num") if kind == "ordinal" else f"{int(text):,}"


def _roman(numeral: str) -> int:
    values = [_ROMAN[letter] for letter in numeral]
    return sum(-value if value < after else value for value, after in zip(values, [*values[1:], 0]))


def _fraction(match: Match) -> str:
    above, below = int(match[1]), int(match[2])
    if above >= below:
        return match[0]
    part = {2: "half", 4: "quarter"}.get(below) or words(below, "ordinal")
    return say(f"{words(above)} {part}{'s' * (above != 1)}")


ROMAN_NUMERALS = Rules(
    [
        (rf"\b(?!{_PRONOUN}){_NUMERAL}(?<=\b(?:{_COUNTED}|{_COUNTED.upper()})\s\w++|\b(?:{_COUNTED.lower()})\s\w\w++)"
         r"(?!['’]\w)", lambda match: words(_roman(match[0]))),
        # "Tell Henry I called" has no numeral.
        (rf"\b(?!I\s(?!of\b|and\b)|I['’][^s]|[IVX]\.\s\p{{Lu}})(?=[IVX]){_NUMERAL}(?<=\b(?:{_RULERS})\s\w++)",
         lambda match: f"the {words(_roman(match[0]), 'ordinal')}"),
        (r"\bIV\b(?<=\p{Lu}\p{Ll}{3,}+\sIV)(?!\s\p{Ll})", "four"),
        # These are numerals wherever they stand, unlike IV, XL or XXX.
        (r"\b(?:I{2,3}|VI{1,3}|IX|X{1,2}(?:I{1,3}|I[VX]|VI{0,3}))\b", lambda match: words(_roman(match[0]))),
    ]
)  # fmt: skip
NUMBERS = Rules(
    [
        (r"(?<=\d):(?=\d)", say("to")),
        (r"(?<=\d)x\b|(?<=\d)x(?=\d)|(?<=\d )x(?= \d)", say("times")),
        (r"(?<=\b\d{1,3}\s)(?=[1-7]/[2-8]\b)", say("and")),
        (r"(?<=and )1/2\b", "a half"),
        (r"(?<![\w/.])([1-9]\d?)/(100?|16|32|64|[2-9])(?i:rd|th)?s?(?![\w/]|\.\d)", _fraction),
        (rf"{START}(\d{{1,3}}(?:,\d{{3}}){{1,3}}|\d{{1,12}})(?i:st|nd|rd|th)\b",
         lambda match: say(words(match[1].replace(",", ""), "ordinal"))),
        (r"(?<=\b24)/(?=7\b)", " "),
        (r"(?<=\d)/(?=\d++(?!/))(?<!/\d++/)", say("over")),
        (rf"{START}\d++(?:\.\d++){{2,}}+", lambda match: say(" dot ".join(map(quantity, match[0].split("."))))),
        (r"(?<![\w.])\.(\d++)", lambda match: say(f"point {digits(match[1])}")),
        (rf"{START}\b(?:1[1-9]|20)\d\d\b(?![.,]\d|%|\s++(?:times|over)\b)", lambda match: say(words(match[0], "year"))),
        (NUMBER, lambda match: say(quantity(match[0]))),
    ]
)  # fmt: skip
