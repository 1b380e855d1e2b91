"""Puts numbers, dates, units and symbols into English words: the rules, in order."""

import re

from streamtts.session.text.english.abbreviations import LEADING, MONTHS, NUMBERED, SENTENCE_STARTER, TRAILING, UNITS
from streamtts.session.text.english.alphabet import NUMERALS, TO_ASCII, name_symbol
from streamtts.session.text.english.characters import name_letters
from streamtts.session.text.english.codes import ADDRESSES, CODES
from streamtts.session.text.english.dates import DATES, MONTH_RANGES
from streamtts.session.text.english.measures import MEASURES, RANGES
from streamtts.session.text.english.numbers import NUMBERS, ROMAN_NUMERALS, say
from streamtts.session.text.patterns import Match, Pattern, any_of
from streamtts.session.text.tokens import Passage, Rules

# Short words that are shouted rather than abbreviated when in capitals.
_SHOUTED = (
    "all an and any are as at bad be big but buy by can day did do end far few for fun get go got had has he her hey "
    "hi him his hot how if in is it its let lot man may me my new no nor not now of off oh old on one or our out own "
    "pay pin put ram red run say see set she sim six so ten the to too top try two up use was way we who why win wow "
    "yes yet you zip"
)
_SHOUTED_WORDS = frozenset(_SHOUTED.split())
# Among shouted words, so is anything that is shaped like a word.
_WORD_SHAPED = Pattern(
    r"[^aeiou](?:[aeiouy][^aio]|ea|oo|[lrkhp]y)|a|am|ac[et]|add|ag[eo]|ai[dmr]|a[lptwx]e|ant|apt|ar[ckmt]|as[hk]"
    r"|ea[rt]|eel|eg[go]|el[fkm]|era|e[vy]e|ic[ey]|ill|in[kn]|ivy|oa[krt]|odd|oil|opt|ow[el]"
)
_INITIALISMS = frozenset({"asap", "usps", "ncaa", "ucla", "usda", "espn", "hdmi", "ieee", "uuid", "faq", "diy", "gop"})
_SYMBOLS = {
    "&": "and", "@": "at", "%": "percent", "+": "plus", "=": "equals", "==": "equals", "×": "times", "−": "minus",
    "÷": "divided by", "±": "plus or minus", "<": "less than", ">": "greater than", "≤": "at most", "<=": "at most",
    "≥": "at least", ">=": "at least", "≠": "is not", "!=": "is not", "≈": "about", "^": "to the power of",
    "→": "to", "->": "to", "=>": "to", "/": "slash", "\\": "backslash", "°": "degrees", "§": "section", "#": "hash",
    "$": "dollars", "€": "euros", "£": "pounds", "√": "the square root of", "²": "squared", "³": "cubed",
}  # fmt: skip
_WEEKDAYS = {day[:3]: f"{day}day" for day in ("Mon", "Tues", "Wednes", "Thurs", "Fri", "Satur", "Sun")}
_WEEKDAY = rf"\b({any_of(_WEEKDAYS)})(?:[a-z]*day|r?s)?\b"
_PERIOD = "second|minute|hour|day|night|week|month|year|person|user|seat|gallon|mile|pound"
_SENTENCE_GOES_ON = rf"(?![\"')]*+(?:\s*+$|\s++{SENTENCE_STARTER}))"


def _letters(match: Match) -> str:
    return say(name_letters(match[0]))


def _is_word(word: str) -> bool:
    has_vowel = not set(word).isdisjoint("aeiouy")
    return word in _SHOUTED_WORDS or (len(word) > 3 and has_vowel and word not in _INITIALISMS)


def _shouting(match: Match) -> str:
    if not any(map(_is_word, re.findall("[a-z]+", match[0].lower()))):
        return match[0]
    return re.sub("[A-Z]+", _shouted, match[0])


def _shouted(word: re.Match[str]) -> str:
    lower = word[0].lower()
    return lower if _WORD_SHAPED.fullmatch(lower) and lower not in _INITIALISMS else word[0]


def _capitals(match: Match) -> str:
    word, plural = match[1].lower(), match[2]
    if word == "ok":
        return "okay" + plural
    return match[0].lower() if _is_word(word) else say(name_letters(word) + "'s" * bool(plural))


_SHORT_FORMS = Rules(
    [
        (rf"{_WEEKDAY}\.? ?(?:[\-–—]|to|through|thru) ?{_WEEKDAY}",
         lambda match: f"{_WEEKDAYS[match[1]]} to {_WEEKDAYS[match[2]]}"),
        (rf"\b({any_of(NUMBERED)})\.(?=\s?\d)", lambda match: say(NUMBERED[match[1]])),
        (rf"\b({any_of(MONTHS)})\.(?=\s\p{{Ll}})", lambda match: MONTHS[match[1]]),
        (rf"\b({any_of(LEADING)})(?:\.|\b(?<=Mr|Mrs|Ms|vs))", lambda match: say(LEADING[match[1]])),
        (rf"\b({any_of(TRAILING)})(?:\.{_SENTENCE_GOES_ON}|(?=\.)|\b(?<!al|Co|Mon|Wed|Apt|Thu))",
         lambda match: say(TRAILING[match[1]])),
        (r"\bhwy\b", "highway"),
        (rf"(?<=\d\s?{any_of(UNITS)})\.{_SENTENCE_GOES_ON}", ""),
        (r"\b([A-Z]{1,2})&([A-Z]{1,2})\b", lambda match: say(f"{name_letters(match[1])} and {name_letters(match[2])}")),
        (r"~(?=\p{Sc}?\d)", say("about")),
        (r"(?<=\b[A-G])#", say("sharp")),
        (r"#(?=[A-Z]{0,4}-?\d)", " number "),
        (r"\bw/(?!\S)", "with"),
        (r"(?<=\band)/(?=or\b)", " "),
        (rf"/(?=(?:{_PERIOD})\b)", say("per")),
        (r"(?<=\d\s?)([AaPp])([Mm])\b", r"\1.\2"),
        # Beside a digit or an operator, this is no article.
        (r"\bA(?=\d{1,3}+(?![A-Z\d]))|(?<=\d)[Aa]\b(?!\.[Mm])|\b[Aa](?=[²³]| ?[+=×÷−<>≤≥^] )", say("ay")),
    ]
)  # fmt: skip
_LETTERS_AND_SYMBOLS = Rules(
    [
        (rf"(?<![\w'.])[A-Za-z](?:\.[A-Za-z]\b)++(?:\.{_SENTENCE_GOES_ON})?", _letters),
        (rf"(?<![\w'])[A-HJ-Z]\.(?!\.){_SENTENCE_GOES_ON}", _letters),
        (r"(?<![\w'])[A-Z][A-Z']*+(?:[,\s]++[A-Z][A-Z']*+(?!\w))++", _shouting),
        (r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})|_", " "),
        (r"(?<![\w'])([A-Z]{2,}+)((?:'?s)?)(?![\w']|'[A-Z])", _capitals),
        # "A" is the article unless it stands where no article could.
        (r"(?<![\w'])(?:[B-HJ-Zb-hj-z]|A(?!\s*+[\w\"“$])|(?<=[a-z]\s++|&)A|(?<=^\s*+)a(?=[.)]))(?![\w'])", _letters),
        (r"<\||\|>|<(?=/?[A-Za-z])|(?<=[A-Za-z/\"])>", " "),
        (any_of(_SYMBOLS), lambda match: say(_SYMBOLS[match[0]])),
        (r"[\p{Sc}\u2200-\u22ff]", name_symbol),
        (r"[—–―()]|--++|(?<!\S)-(?!\S)", ", "),
        (r"(?<![A-Za-z])['\-]|['\-](?![A-Za-z])|[^\p{L}\p{N}\s',.;:!?\-]", " "),
        (r"[,.;:!?](?=[A-Za-z])", r"\g<0> "),
    ]
)  # fmt: skip
# For a model that reads any letter, and all punctuation.
_SYMBOLS_ALONE = Rules(
    [
        (any_of(_SYMBOLS.keys() - {"/", "\\"}), lambda match: say(_SYMBOLS[match[0]])),
        (r"(?<=[(\[“]) ++| ++(?=[)\]”]|-\w|['’]s\b)|(?<=\w-) ++", ""),
    ]
)
_PLAIN = Pattern(r"(?:(?:[A-Za-z][a-z]++(?:['\-][a-z]++)?|a(?!\.)|I(?= [a-z]))[,;:!?]?(?:[ \n]|\.?$)|[ \n])*+")
_SHORT_FORM = Pattern(rf"\b{any_of([*LEADING, *TRAILING, *MONTHS, *_WEEKDAYS, 'hwy'])}\b|\b\p{{Lu}}\w++ I\b")


def spell(passage: Passage, *, letters_only: bool) -> None:
    """With `letters_only`, all that is left is the letters a to z and a little punctuation."""
    if _PLAIN.fullmatch(passage.text) and not _SHORT_FORM.search(passage.text):
        return
    if not passage.text.isascii():
        for rules in (NUMERALS, TO_ASCII) if letters_only else (NUMERALS,):
            passage.rewrite(rules)
    for rules in (ADDRESSES, ROMAN_NUMERALS, MONTH_RANGES, _SHORT_FORMS):
        passage.rewrite(rules)
    if any(map(str.isdigit, passage.text)):
        for rules in (RANGES, DATES, CODES, MEASURES, NUMBERS):
            passage.rewrite(rules)
    passage.rewrite(_LETTERS_AND_SYMBOLS if letters_only else _SYMBOLS_ALONE)
