"""Rules that put money, units, ranges and signs into English words."""

from streamtts.session.text.english.dates import MERIDIEM
from streamtts.session.text.english.numbers import NUMBER, START, quantity, say, words
from streamtts.session.text.patterns import Match, any_of
from streamtts.session.text.tokens import Rules

_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
    "¥": ("yen", "yen", "sen", "sen"),
    "₩": ("won", "won", "jeon", "jeon"),
    "₽": ("ruble", "rubles", "kopek", "kopeks"),
}
_CURRENCY_CODES = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "Rs.": "₹", "Rs": "₹", "JPY": "¥"}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "t": "trillion"}
# The plural adds "s" at the "+".
_UNITS = {
    "km": "kilometer+", "m": "meter+", "cm": "centimeter+", "mm": "millimeter+", "mi": "mile+", "yd": "yard+",
    "nm": "nanometer+", "ft": "feet", "sq ft": "square feet", "ha": "hectare+", "cc": "cubic centimeter+",
    "kg": "kilogram+", "g": "gram+", "mg": "milligram+", "mcg": "microgram+", "lb": "pound+", "lbs": "pound+",
    "oz": "ounce+", "ml": "milliliter+", "dL": "deciliter+", "L": "liter+", "gal": "gallon+", "tsp": "teaspoon+",
    "tbsp": "tablespoon+", "kcal": "kilocalorie+", "ns": "nanosecond+", "ms": "millisecond+", "s": "second+",
    "sec": "second+", "secs": "second+", "min": "minute+", "mins": "minute+", "h": "hour+", "hr": "hour+",
    "hrs": "hour+", "wk": "week+", "wks": "week+", "mo": "month+", "yr": "year+", "yrs": "year+",
    "mph": "mile+ per hour", "kph": "kilometer+ per hour", "mpg": "mile+ per gallon", "rpm": "revolution+ per minute",
    "bpm": "beat+ per minute", "fps": "frame+ per second", "psi": "pound+ per square inch", "kPa": "kilopascal+",
    "KB": "kilobyte+", "MB": "megabyte+", "GB": "gigabyte+", "TB": "terabyte+", "Mb": "megabit+", "Gb": "gigabit+",
    "kbps": "kilobit+ per second", "Mbps": "megabit+ per second", "Gbps": "gigabit+ per second", "Hz": "hertz",
    "kHz": "kilohertz", "MHz": "megahertz", "GHz": "gigahertz", "W": "watt+", "kW": "kilowatt+", "MW": "megawatt+",
    "GW": "gigawatt+", "kWh": "kilowatt hour+", "mAh": "milliamp hour+", "V": "volt+", "hp": "horsepower",
    "dB": "decibel+", "°C": "degree+ celsius", "°F": "degree+ fahrenheit", "°": "degree+", "¢": "cent+",
    "mA": "milliamp+", "mV": "millivolt+", "kV": "kilovolt+", "Wh": "watt hour+", "kJ": "kilojoule+",
    "μF": "microfarad+", "nF": "nanofarad+", "pF": "picofarad+",
    "μm": "micrometer+", "μg": "microgram+", "μs": "microsecond+",
}  # fmt: skip
# People write these in any case. For the rest, another case is another unit or a word.
_ANY_CASE = {unit.lower(): name for unit, name in _UNITS.items() if len(unit) > 2 or unit in ("kg", "km", "ml", "KB")}
del _ANY_CASE["sec"], _ANY_CASE["gal"]  # "the 2020 SEC filing"
_ANY_CASE |= {"mb": "megabyte+", "gb": "gigabyte+", "tb": "terabyte+", "hz": "hertz"}

_CURRENCY = f"[{''.join(_CURRENCIES)}]"
_SCALE = "(?:thousand|million|billion|trillion)"
MEASURE = rf"(?<unit>{any_of(_UNITS)}|(?i:{any_of(_ANY_CASE)}))(?<power>[²³]|(?<=m)[23])?(?![\w'\-]|\.\w)"
_AFTER_AMOUNT = rf"(?:\d\s?|{_SCALE}\b\s?)"
_EUROPEAN = r"(?<whole>\d{1,3}(?:\.\d{3})++|\d++),(?<cents>\d\d)(?![\d,]\d|\d)"
_DOTTED = rf"[1-9]\d{{0,2}}(?:\.\d{{3}})++(?![\dA-Za-z]|\s{_SCALE})"
_SUM = r"[\d.]++(?: ?[\-+×÷/] ?[\d.]++)*+ ?="


def _money(match: Match) -> str:
    one, many, small_one, small_many = _CURRENCIES[match["sign"]]
    if scale := match["scale"]:
        return say(f"{quantity(match['amount'])} {_SCALES.get(scale.lower(), scale)} {many}")
    whole, _, fraction = match["amount"].partition(".")
    if len(fraction := fraction.rstrip("0")) > 2:
        return say(f"{quantity(match['amount'])} {many}")
    cents = int(fraction.ljust(2, "0"))
    parts = [f"{quantity(whole)} {one if whole == '1' else many}"] if whole != "0" or not cents else []
    if cents:
        parts.append(f"{words(cents)} {small_one if cents == 1 else small_many}")
    return say(" and ".join(parts))


def _unit(match: Match, *, one: bool) -> str:
    name = _UNITS.get(match["unit"]) or _ANY_CASE[match["unit"].lower()]
    name = name.replace("+", "").replace("feet", "foot") if one else name.replace("+", "s")
    if not (power := match["power"]):
        return name
    if "second" in name:
        return f"{name} squared"
    return f"{'square' if power in '²2' else 'cubic'} {name}"


def _spaced_range(match: Match) -> str:
    return "to" if float(match["low"].replace(",", "")) < float(match["high"].replace(",", "")) else match[0]


# These come before dates and times, which would put the numbers on either side into words.
RANGES = Rules(
    [
        (rf"-(?:(?<=[\d)] ?-)(?= ?{_SUM})|(?<=(?:=|\d ?[+×÷]) ?[\d.]++ ?-)(?= ?\d))", say("minus")),
        (r"(?<=\d )-(?= \d++\?)", say("minus")),
        (r"(?<=\d ?)[x×](?= ?[\d.]++ ?(?:[cmk]?m[2²]?|ft|feet|inch(?:es)?|pixels)\b)", say("by")),
        (rf"[\-–](?<=(?:\d:\d\d|\d\s?{MERIDIEM}\.?|\d0s) ?.)(?= ?\d\d?(?::\d\d|\s?{MERIDIEM}|\d*0s))", say("to")),
        (r"[\-–](?<=\b\p{Lu}\p{Ll}{2,8}\.? \d\d? ?.)(?= ?\p{Lu}\p{Ll}{2,8}\.? \d\d?\b)", say("to")),
        (rf"[\-–](?<=(?:{_CURRENCY}{NUMBER}|\d) .)(?= {_CURRENCY}?(?<high>{NUMBER}))"
         rf"(?<={START}(?<low>[\d,]*\d(?:\.\d+)?) .)", _spaced_range),
    ]
)  # fmt: skip
MEASURES = Rules(
    [
        (rf"\b({any_of(_CURRENCY_CODES)})\s?(?=\d)", lambda match: _CURRENCY_CODES[match[1]]),
        (rf"(?<=[€₽]){_EUROPEAN}|{START}{_EUROPEAN}(?=\s?(?:[€₽]|EUR))|(?<=[$£])(?<whole>\d++),(?<cents>\d\d)(?![\d,])",
         lambda match: f"{match['whole'].replace('.', '')}.{match['cents']}"),
        # A comma is a decimal point where no group of three follows it, and something is being measured.
        (rf"(?<={START}\d++),(?=\d\d?\s?(?:%|{MEASURE}|percent|{_SCALE}|\p{{Ll}}{{3,}}+(?<=[^s]s)))", "."),
        (rf"(?<={START}\b[\d.,]*\d)(?<!{_CURRENCY}[\d.,]++|\b(?:[Aa]n?|[Tt]he|two|three|four|\d++)\s[\d.,]++)"
         r"(?:[mMkKB]|bn)(?=\s(?:people|men|women|children|\p{Ll}{3,}+(?<=[^s]s))\b)",
         lambda match: f" {_SCALES[match[0].lower()]}"),
        (rf"(?<=€){_DOTTED}|{START}{_DOTTED}(?=\s?(?:€|EUR))", lambda match: match[0].replace(".", ",")),
        (rf"(?<![\w.,]|{_CURRENCY})({NUMBER}(?:[\-–]{NUMBER})?(?:\s{_SCALE})?)\s?({_CURRENCY}|(?:USD|EUR|GBP|INR)\b)(?!\d)",
         lambda match: _CURRENCY_CODES.get(match[2], match[2]) + match[1]),
        (rf"({_CURRENCY})(\d[\d,]*+[\-–])(?=\d)", r"\2\1"),  # "$5-10" is five to ten dollars
        # So that "1250 mg" is no year.
        (rf"{START}\b([12])(\d{{3}})(?=(?:[\-–]{NUMBER})?\s?{MEASURE})", r"\1,\2"),
        (rf"[\-–](?<=(?:[\d%]|\d[kKMB]).)(?={_CURRENCY}?\d)(?<!\w-[\d.]{{1,9}}-)(?![\d.]{{1,9}}-\d)", say("to")),
        (r"(?<=\d )–(?= \d)", "to"),
        (rf"(?<![\w.,\-])-(?={_CURRENCY}?\.?\d)", say("minus")),
        (rf"(?<={_CURRENCY})(?=\.\d)", "0"),
        (rf"/(?<={_AFTER_AMOUNT}(?:[\w°²³]{{1,4}})?/)(?:{MEASURE}|d\b)",
         lambda match: f" per {_unit(match, one=True) if match['unit'] else 'day'} "),
        (rf"(?<sign>{_CURRENCY})(?<amount>{NUMBER}) ({_SCALE})\b",
         lambda match: f"{say(quantity(match['amount']))} {match[3]}{say(_CURRENCIES[match['sign']][1])}"),
        (rf"(?<sign>{_CURRENCY})(?<amount>{NUMBER})(?:(?<scale>[kKmMbBT]|{_SCALE})\b| ?(?<scale>bn|[MBb])\b)?", _money),
        (r"(?<=\b\d)['′] ?(\d\d?)(?:[\"″]|'')", r" foot \1"),
        (r"(?<=^[^\"]*\d)(?:\"|″)", say("inches")),
        (r"(?<=\b\d++h)(\d\d?)m(?:in)?\b", r" \1 min"),
        (rf"(?<=(?:(?<one>{START}1)\s?|{_AFTER_AMOUNT}))(?<!\b\p{{L}}\d++\s?){MEASURE}",
         lambda match: say(_unit(match, one=bool(match["one"])))),
    ]
)  # fmt: skip
