"""Rules that put numbers into English words: money, dates, times, phone numbers, units and the rest."""

import re

from num2words import num2words

from streamtts.text.patterns import Match, Rules

MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
    "¥": ("yen", "yen", "sen", "sen"),
}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "t": "trillion"}
# The plural adds "s" at the "+".
_UNITS = {
    "km": "kilometer+", "m": "meter+", "cm": "centimeter+", "mm": "millimeter+", "mi": "mile+", "yd": "yard+",
    "kg": "kilogram+", "g": "gram+", "mg": "milligram+", "lb": "pound+", "lbs": "pound+", "oz": "ounce+",
    "ml": "milliliter+", "mL": "milliliter+", "L": "liter+", "tsp": "teaspoon+", "tbsp": "tablespoon+",
    "ms": "millisecond+", "s": "second+", "sec": "second+", "min": "minute+", "mins": "minute+",
    "h": "hour+", "hr": "hour+", "hrs": "hour+", "mph": "mile+ per hour", "km/h": "kilometer+ per hour",
    "kph": "kilometer+ per hour", "m/s": "meter+ per second", "KB": "kilobyte+", "kB": "kilobyte+",
    "MB": "megabyte+", "GB": "gigabyte+", "TB": "terabyte+", "Mbps": "megabit+ per second",
    "Gbps": "gigabit+ per second", "Hz": "hertz", "kHz": "kilohertz", "MHz": "megahertz", "GHz": "gigahertz",
    "W": "watt+", "kW": "kilowatt+", "kWh": "kilowatt hour+", "V": "volt+", "dB": "decibel+",
    "°C": "degree+ celsius", "°F": "degree+ fahrenheit", "°": "degree+", "¢": "cent+", "ft": "feet",
    "$": "dollar+", "€": "euro+", "£": "pound+", "USD": "dollar+", "EUR": "euro+", "GBP": "pound+",
    "μm": "micrometer+", "μg": "microgram+", "μs": "microsecond+",
}  # fmt: skip

_NUMBER = r"(?:\d{1,3}(?:,\d{3})++(?!\d)|\d++)(?:\.\d++)?+"
_START = r"(?<!\d|\d[.,])"
_CURRENCY = f"[{''.join(_CURRENCIES)}]"
_SCALE = "(?:thousand|million|billion|trillion)"
_UNIT = "|".join(re.escape(unit) for unit in sorted(_UNITS, key=len, reverse=True))
_MEASURE = rf"(?<unit>{_UNIT})(?![\w'\-]|\.\w)"
_MONTH = f"(?:{'|'.join(MONTHS)})"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_BEFORE_SECONDS = "(?i:about|after|around|every|for|in|takes?|took|under|waits?|waited|within)"
_MERIDIEM = r"[AaPp]\.?[Mm]\b"


def say(words: str) -> str:
    """Sets words apart from their neighbours without making them words of the caller's (see `cleanup`)."""
    return f" {words} ".replace(" ", "\t")


def _digits(digits: str) -> str:
    return " ".join(_DIGITS[int(digit)] for digit in digits if digit.isdigit())


def _words(number: int | str, form: str = "cardinal") -> str:
    return num2words(int(number), to=form).replace(",", "")


def _number(written: str) -> str:
    """Codes are read digit by digit: leading zeros, or many digits that are neither grouped nor round."""
    whole, _, fraction = written.partition(".")
    digits = whole.replace(",", "")
    is_code = digits.startswith("0") or len(digits) > 15 or (whole == digits and len(digits.rstrip("0")) > 6)
    said = _digits(digits) if is_code else _words(digits)
    return f"{said} point {_digits(fraction)}" if fraction else said


def _money(match: Match) -> str:
    one, many, small_one, small_many = _CURRENCIES[match["sign"]]
    if scale := match["scale"]:
        return say(f"{_number(match['amount'])} {_SCALES.get(scale.lower(), scale)} {many}")
    whole, _, fraction = match["amount"].partition(".")
    if len(fraction) > 2:
        return say(f"{_number(match['amount'])} {many}")
    cents = int(fraction.ljust(2, "0"))
    parts = [f"{_number(whole)} {one if whole == '1' else many}"] if whole != "0" or not cents else []
    if cents:
        parts.append(f"{_words(cents)} {small_one if cents == 1 else small_many}")
    return say(" and ".join(parts))


def _date(match: Match) -> str:
    month, day = int(match["month"]), int(match["day"])
    if month > 12:
        month, day = day, month
    if month > 12:
        return match[0]
    year = _words(match["year"], "year") if len(match["year"]) == 4 else _number(match["year"])
    return say(f"{MONTHS[month - 1].lower()} {_words(day, 'ordinal')}, {year}")


def _time(match: Match) -> str:
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    if minute:
        said = f"{'oh ' * (minute < 10)}{_words(minute)}"
    else:
        said = "" if match["meridiem"] else "o'clock" if 1 <= hour <= 12 else "hundred"
    return say(f"{_words(hour)} {said}" + (f" and {_words(second)} second{'s' * (second > 1)}" if second else ""))


def _fraction(match: Match) -> str:
    above, below = int(match[1]), int(match[2])
    if above >= below:
        return match[0]
    part = {2: "half", 4: "quarter"}.get(below) or _words(below, "ordinal")
    return say(f"{_words(above)} {part}{'s' * (above != 1)}")


def _decade(match: Match) -> str:
    return say(re.sub("y$", "ie", _words(match[1], "year")) + "s")


def _unit(match: Match) -> str:
    name = _UNITS[match["unit"]]
    return say(name.replace("+", "").replace("feet", "foot") if match["one"] else name.replace("+", "s"))


def _grouped_digits(match: Match) -> str:
    return say(", ".join(_digits(group) for group in re.findall(r"\d+", match[0])))


NUMBERS = Rules(
    [
        (r"(?<![\w\-])(?<year>[12]\d{3})([\-/])(?<month>0[1-9]|1[0-2])\2(?<day>3[01]|[12]\d|0[1-9])(?![\d\-])", _date),
        (rf"(?<![\w/])(?<month>{_DAY})/(?<day>{_DAY})/(?<year>[12]\d{{3}}|\d\d)(?![\d/])", _date),
        # Phone numbers: an area code in brackets, the groups after a country code, and groups joined by hyphens.
        (r"\(\d{3}\)(?=\s?\d{3}[\-\s]\d{4}\b)", lambda match: _grouped_digits(match) + ","),
        (r"(?<=(?<!\d\s?)\+)\d{1,3}(?=(?:\s\d{2,5}){2})|(?<=(?<!\d\s?)\+\d{1,3}(?:\s\d{2,5}){0,4}\s)\d{2,5}\b"
         r"(?:(?<=\d\s\d+\s\d+)|(?=\s\d\d))", _grouped_digits),
        (r"(?<![\d\-.])(?:(?:\d{1,4}-){2,5}\d{3,4}|\d{3}\.\d{3}\.\d{4}|\d{3}-(?!\d\d00)\d{4})"
         rf"(?!\d|\s?{_MEASURE})", _grouped_digits),
        (r"\b911\b(?<=(?i:call|dial)\s911)", _grouped_digits),
        (rf"({_CURRENCY})(\d[\d,]*+[\-–])(?=\d)", r"\2\1"),  # "$5-10" is five to ten dollars
        (rf"(?<=[\d%]|\d[kKMB]|\d\s?{_MERIDIEM})[\-–](?={_CURRENCY}?\d)(?<!\d-[\d.]{{1,9}}-)(?![\d.]{{1,9}}-\d)",
         say("to")),
        (r"(?<=\d )–(?= \d)", "to"),
        (rf"(?<![\w.,\-])-(?={_CURRENCY}?\.?\d)|(?<=\d )-(?= \d++ =)", say("minus")),
        (rf"(?<![\d:])(?<hour>2[0-4]|[01]?\d):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d))?(?!\d)"
         rf"(?=\s?(?<meridiem>{_MERIDIEM}))?", _time),
        (r"(?<=\d):(?=\d)", say("to")),
        (rf"(?<={_CURRENCY})(?=\.\d)", "0"),
        (rf"(?<sign>{_CURRENCY})(?<amount>{_NUMBER}) ({_SCALE})\b",
         lambda match: f"{say(_number(match['amount']))} {match[3]}{say(_CURRENCIES[match['sign']][1])}"),
        (rf"(?<sign>{_CURRENCY})(?<amount>{_NUMBER})(?:(?<scale>[kKmMbBT]|bn|{_SCALE})\b)?", _money),
        (rf"(?<![\w,.])(?!(?<=\b{_BEFORE_SECONDS}\s)[2-69]0s)'?([12]\d\d0|[2-9]0)'?s\b", _decade),
        (rf"{_START}\b([12])(\d{{3}})(?= {_MEASURE})", r"\1,\2"),  # so that "1250 mg" is no year
        (rf"(?<=(?:(?<one>{_START}1)|\d)\s?){_MEASURE}", _unit),
        (r"(?<=\d)x\b|(?<=\d)x(?=\d)|(?<=\d )x(?= \d)", say("times")),
        (rf"{_START}(\d{{1,3}}(?:,\d{{3}}){{1,3}}|\d{{1,12}})(?i:st|nd|rd|th)\b",
         lambda match: say(_words(match[1].replace(",", ""), "ordinal"))),
        (rf"(?<=\b{_MONTH}\s){_DAY}\b(?![.,:]\d)", lambda match: say(_words(match[0], "ordinal"))),
        (rf"{_START}\b{_DAY}(?=\s{_MONTH}\b)", lambda match: say(f"{_words(match[0], 'ordinal')} of")),
        (r"(?<=\b\d{1,3}\s)(?=[1-7]/[2-8]\b)", say("and")),
        (r"(?<![\w/.])([1-9])/(10|[2-9])(?![\w/]|\.\d)", _fraction),
        (r"(?<=\b24)/(?=7\b)", "\t"),
        (r"(?<=\d)/(?=\d)", say("over")),
        (rf"{_START}\d++(?:\.\d++){{2,}}+", lambda match: say(" dot ".join(map(_number, match[0].split("."))))),
        (r"(?<![\w.])\.(\d++)", lambda match: say(f"point {_digits(match[1])}")),
        (rf"{_START}\b(?:1[1-9]|20)\d\d\b(?![.,]\d|%|\t(?!to\t))", lambda match: say(_words(match[0], "year"))),
        (_NUMBER, lambda match: say(_number(match[0]))),
    ]
)  # fmt: skip
