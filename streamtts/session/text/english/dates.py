"""Rules that put dates and times into English words."""

import re

from streamtts.session.text.english.abbreviations import MONTHS as SHORT_MONTHS
from streamtts.session.text.english.numbers import START, quantity, say, words
from streamtts.session.text.patterns import Match, any_of
from streamtts.session.text.tokens import Rules

MERIDIEM = r"[AaPp]\.?[Mm]\b"
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_BY_STEM = {month[:3].lower(): month for month in _MONTHS}
_MONTH = any_of(_MONTHS)
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_NTH = r"(?i:st|nd|rd|th)"
_YEAR = r"[12]\d{3}"
# In lower case these three are verbs, unless a year shows otherwise.
_ANY_MONTH = (
    rf"\b(?!(?:may|march|mar)\b(?!\s(?:{_DAY},?\s)?{_YEAR}\b))(?i:{_MONTH}\b|{any_of(SHORT_MONTHS)}\b(?:\.(?=\s\S))?)"
)
_BEFORE_SECONDS = "(?i:about|after|around|every|for|in|takes?|took|under|waits?|waited|within)"
_EXPIRES = r"\b(?i:exp(?:ires?|iry|iration|\.)?|valid (?:thru|through|until))(?:\s(?:date|is|on|in)){0,2}:?\s"


def _year(written: str) -> str:
    return words(written, "year") if len(written) == 4 else quantity(written).replace("zero", "oh", 1)


def _date(match: Match) -> str:
    month, day = int(match["month"]), int(match["day"])
    if month > 12:
        month, day = day, month
    if month > 12:
        return match[0]
    year = match.groupdict().get("year")
    return say(f"{_MONTHS[month - 1].lower()} {words(day, 'ordinal')}" + (f", {_year(year)}" if year else ""))


def _month_and_year(match: Match) -> str:
    return say(f"{_MONTHS[int(match[1]) - 1].lower()} {_year(match[2].rjust(3, '0').rjust(4, '2'))}")


def _time(match: Match) -> str:
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    if minute:
        said = f"{'oh ' * (minute < 10)}{words(minute)}"
    else:
        said = "" if match["meridiem"] else "o'clock" if 1 <= hour <= 12 else "hundred"
    return say(f"{words(hour)} {said}" + (f" and {words(second)} second{'s' * (second > 1)}" if second else ""))


def _plural(match: Match) -> str:
    return say(re.sub("x$", "xe", re.sub("y$", "ie", words(match[1], "year"))) + "s")


_NAMED_MONTH = rf"\b({_MONTH}|{any_of(SHORT_MONTHS)})\b"
MONTH_RANGES = Rules(
    [
        (rf"{_NAMED_MONTH}\.? ?(?:[\-–—]|to|through|thru) ?{_NAMED_MONTH}(?:\.(?= [\p{{Ll}}\d]))?",
         lambda match: " to ".join(_BY_STEM[month[:3].lower()] for month in match.groups())),
        (r"\b(Q[1-4]|H1) ?[\-–—] ?(?=Q[1-4]\b|H2\b)", r"\1 to "),
    ]
)  # fmt: skip

DATES = Rules(
    [
        (rf"{_ANY_MONTH}(?=[\s\-]\d)|(?<=\d{_NTH}?[\s\-]){_ANY_MONTH}", lambda match: _BY_STEM[match[0][:3].lower()]),
        (rf"-(?:(?<={_MONTH}-)(?=\d)|(?<={_MONTH}-\d\d?-)(?={_YEAR})|(?<=\b{_DAY}-)(?={_MONTH}-))", " "),
        (r"(?<=\d{4}-\d\d-\d\d)T(?=\d\d:)", " at "),
        (rf"(?<![\w\-./])(?<year>{_YEAR})([\-/.])(?<month>1[0-2]|0?[1-9])\2(?<day>{_DAY})(?!\d|[\-./]\d)", _date),
        (rf"(?<![\w/])(?<month>{_DAY})/(?<day>{_DAY})/(?<year>{_YEAR}|\d\d)(?![\d/])", _date),
        (rf"(?<![\w\-])(?<month>{_DAY})-(?<day>{_DAY})-(?<year>{_YEAR})(?![\d\-])", _date),
        (rf"(?<![\w.])(?<day>{_DAY})\.(?<month>{_DAY})\.(?<year>{_YEAR})(?!\.?\d)", _date),
        (rf"(?<![\w/])(?|(?<={_EXPIRES})(1[0-2]|0?[1-9])/((?:20)?\d\d)|(1[0-2]|0[1-9])/({_YEAR}))(?![\w/])",
         _month_and_year),
        # A month and a day, where they cannot be a fraction.
        (r"(?<![\w/])(?=0|(?<=\b(?i:on|by|until|due|from)\s|day,?\s\(?)\d++/\d\d)"
         rf"(?<month>1[0-2]|0?[1-9])/(?<day>{_DAY})(?![\w/]|\sof\b)", _date),
        (rf"{START}\b(1[0-2]|0?[1-9])\.(?=[0-5]\d\s?{MERIDIEM})", r"\1:"),
        (rf"(?<![\d:])(?<hour>2[0-4]|[01]?\d):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d))?(?!\d)"
         rf"(?=\s?(?<meridiem>{MERIDIEM}))?", _time),
        (rf"(?<![\w,.])(?!(?<=\b{_BEFORE_SECONDS}\s)[2-69]0s)'?([12]\d\d0|[2-9]0)'?s\b", _plural),
        (r"(?<=\b[A-Z]{1,4})-?([1-9]\d{0,3})s\b", _plural),  # two W-2s
        # A range of days, while its ends are still digits.
        (rf"[\-–](?<=(?<![\w\-.,:])(\b{_MONTH}\s)?{_DAY}{_NTH}?.)(?={_DAY}{_NTH}?\b(?(1)|\s{_MONTH}\b))", say("to")),
        (rf"{START}\b(?<=(\b[Tt]he\s)?)({_DAY}){_NTH}?(?=(?:\s++to\s++{_DAY}{_NTH}?()|)\s{_MONTH}\b)",
         lambda match: say(f"{'' if match[1] else 'the '}{words(match[2], 'ordinal')}{' of' * (match[3] is None)}")),
        (rf"\b{_DAY}\b(?<=\b{_MONTH}\s(?:\w++\s++to\s++)?\d++)(?<!\d{{4}}\s++to\s++\d++)(?![.,:]\d)",
         lambda match: say(words(match[0], "ordinal"))),
        (r"\b([1-4])Q(\d\d)\b", lambda match: say(f"the {words(match[1], 'ordinal')} quarter of {match[2]}")),
    ]
)  # fmt: skip
