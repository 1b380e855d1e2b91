"""Spells text out for a model that reads only a to z and a little punctuation. `cleanup` explains the tabs."""

import re
import unicodedata

from streamtts.contract.speech import SpeechError
from streamtts.text.cleanup import LINK_TARGET
from streamtts.text.english.abbreviations import LEADING, MONTHS, NUMBERED, SENTENCE_STARTER, TRAILING, UNITS, any_of
from streamtts.text.english.numbers import NUMBERS, say
from streamtts.text.patterns import Match, Pattern, Rules

_LETTER_NAMES = (
    "ay bee see dee ee eff jee aitch eye jay kay ell em en oh pee cue ar ess tee you vee double-you ex why zee"
)
_LETTERS = dict(zip("abcdefghijklmnopqrstuvwxyz", _LETTER_NAMES.split()))
# Short words that are shouted rather than abbreviated when in capitals.
_SHOUTED = (
    "all an and any are as at bad be big but buy by can day did do end far few for fun get go got had has he her hey "
    "hi him his hot how if in is it its let lot man may me my new no nor not now of off oh old on one or our out own "
    "pay pin put ram red run say see set she sim six so ten the to too top try two up use was way we who why win wow "
    "yes yet you zip"
)
_SHOUTED_WORDS = frozenset(_SHOUTED.split())
_INITIALISMS = frozenset({"asap", "usps", "ncaa", "ucla", "usda", "espn", "hdmi", "ieee", "uuid"})
_SYMBOLS = {
    "&": "and", "@": "at", "%": "percent", "+": "plus", "=": "equals", "==": "equals", "×": "times", "−": "minus",
    "÷": "divided by", "±": "plus or minus", "<": "less than", ">": "greater than", "≤": "at most", "<=": "at most",
    "≥": "at least", ">=": "at least", "≠": "is not", "!=": "is not", "≈": "about", "^": "to the power of",
    "→": "to", "->": "to", "=>": "to", "/": "slash", "\\": "backslash", "°": "degrees", "§": "section", "#": "hash",
    "$": "dollars", "€": "euros", "£": "pounds", "√": "the square root of", "²": "squared", "³": "cubed",
}  # fmt: skip
_IN_ADDRESSES = {".": "dot", "-": "dash", "_": "underscore", ":": "colon", "?": "question mark", "~": "tilde"}
# What Unicode's own decompositions leave alone.
_FOLDS = str.maketrans(
    {"’": "'", "‘": "'", "ʼ": "'", "ʻ": "'", "´": "'", "‐": "-", "‑": "-", "‒": "-", "−": "-", "⁄": "/", "。": "."}
    | {"、": ",", "ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "th", "þ": "th", "ı": "i"}
    | {"Æ": "Ae", "Œ": "Oe", "Ø": "O", "Ł": "L", "Đ": "D", "Ð": "Th", "Þ": "Th", "ħ": "h", "№": "#"}
)
_DOMAIN = r"(?:com|org|net|edu|gov|io|ai|dev|app|co|uk|de|info|txt|pdf|py|js|json|md|html|csv|yaml|wav|png|jpg)"
_SENTENCE_GOES_ON = rf"(?![\"')]*+(?:\s*+$|\s++{SENTENCE_STARTER}))"


def _letters(letters: str) -> str:
    return say(" ".join(_LETTERS[letter] for letter in letters.lower() if letter in _LETTERS))


def _capitals(match: Match) -> str:
    word, plural = match[1].lower(), match[2]
    if word == "ok":
        return "okay" + plural
    has_vowel = not set(word).isdisjoint("aeiouy")
    if word in _SHOUTED_WORDS or (len(word) > 3 and has_vowel and word not in _INITIALISMS):
        return match[0].lower()
    return _letters(word).rstrip() + ("'s\t" if plural else "\t")


def _address(match: Match) -> str:
    address = re.sub(r"^(?:https?://|mailto:)|/$", "", match[0])
    address = re.sub(r"[.\-_:?~]", lambda mark: say(_IN_ADDRESSES[mark[0]]), address)
    return re.sub(r"\b(?:a|io|ai|uk|[b-df-hj-np-tv-xz]{2,4})\b", lambda part: _letters(part[0]), address)


def _named(match: Match) -> str:
    name = unicodedata.name(match[0], "").lower()
    return say(re.sub(r"^greek \w+ letter | sign$", "", name))


def _decomposed(match: Match) -> str:
    return unicodedata.normalize("NFKD", match[0]).translate(_FOLDS).replace(" ", "\t")


_TO_ASCII = Rules(
    [
        (r"[¼-¾⅐-⅞]", r"\t\g<0>"),
        (r"[^\x00-\x7f²³´№]++", _decomposed),
        (r"[´№]", lambda match: match[0].translate(_FOLDS)),
        (r"\p{M}++|[\u200c\u200d]", ""),
        (r"[\d--0-9]", lambda match: str(unicodedata.digit(match[0], 0))),
        (r"(?<!\p{Greek})\p{Greek}(?!\p{Greek})(?!(?<=\d\s?μ)[mgs](?![\w'\-]|\.\w))", _named),
    ]
)
_SHORT_FORMS = Rules(
    [
        (r"(?:https?://|www\.|mailto:)[^\s<>\"”]*[\w/]", _address),
        (r"(?<![\w.+\-])[\w.+\-]++@[\w\-]++(?:\.[\w\-]++)++", _address),
        (rf"(?<![\w.\-])(?:[\w\-]++\.)++{_DOMAIN}\b(?:/[^\s<>\"”]*[\w/])?", _address),
        (r"(?<=\w\s\p{Lu}\p{Ll}++\s|\d(?:st|nd|rd|th)\s)St\b(?!\.?\s(?!" + SENTENCE_STARTER + r")\p{Lu})", "Street"),
        (r"(?<=\d\s(?:\p{Lu}\p{Ll}++\s){1,2})Dr\b", "Drive"),
        (r"(?<=\bStreet|\bDrive)\.(?=,|\s\p{Ll})", ""),
        (rf"\b({any_of(*NUMBERED)})\.(?=\s?\d)", lambda match: say(NUMBERED[match[1]])),
        (rf"\b({any_of(*MONTHS)})(?:\.?(?=\s\d)|(?<=\d\s\w++)\b|\.(?=\s\p{{Ll}}))", lambda match: MONTHS[match[1]]),
        (rf"\b({any_of(*LEADING)})(?:\.|\b(?<=Mr|Mrs|Ms|vs))", lambda match: say(LEADING[match[1]])),
        (rf"\b({any_of(*TRAILING)})(?:\.{_SENTENCE_GOES_ON}|(?=\.)|\b(?<=Dr|St|Jr|etc|Inc|Ltd))",
         lambda match: say(TRAILING[match[1]])),
        (rf"(?<=\d\s?{any_of(*UNITS)})\.{_SENTENCE_GOES_ON}", ""),
        (r"\b([A-Z]{1,2})&([A-Z]{1,2})\b", lambda match: f"{_letters(match[1])}and{_letters(match[2])}"),
        (r"#(?=\d)", say("number")),
        (r"~(?=\p{Sc}?\d)", say("about")),
        (r"(?<=\b[A-G])#", say("sharp")),
        (r"\bw/(?!\S)", "with"),
        (r"(?<=\band)/(?=or\b)", "\t"),
        (r"/(?=(?:second|minute|hour|day|night|week|month|year|person)\b)", say("per")),
        (r"(?<=\d\s?)([AaPp])([Mm])\b", r"\1.\2"),
    ]
)  # fmt: skip
_LETTERS_AND_SYMBOLS = Rules(
    [
        (rf"(?<![\w'.])[A-Za-z](?:\.[A-Za-z]\b)++(?:\.{_SENTENCE_GOES_ON})?", lambda match: _letters(match[0])),
        (rf"(?<![\w'])[A-HJ-Z]\.(?!\.){_SENTENCE_GOES_ON}", lambda match: _letters(match[0])),
        (r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})|_", "\t"),
        (r"(?<![\w'])([A-Z]{2,}+)((?:'?s)?)(?![\w']|'[A-Z])", _capitals),
        # "A" is the article unless it stands where no article could.
        (r"(?<![\w'])(?:[B-HJ-Zb-hj-z]|A(?!\ ?[\w\"“$])|(?<=[a-z]\s|[\t&])A)(?![\w'])",
         lambda match: _letters(match[0])),
        (r"<\||\|>|<(?=/?[A-Za-z])|(?<=[A-Za-z/\"])>", "\t"),
        (any_of(*_SYMBOLS), lambda match: say(_SYMBOLS[match[0]])),
        (r"[\p{Sc}\u2200-\u22ff]", _named),
        (r"[—–―()]|--++|(?<!\S)-(?!\S)", ",\t"),
        (r"(?<![A-Za-z])['\-]|['\-](?![A-Za-z])|[^\p{L}\p{N}\s',.;:!?\-]", "\t"),
        (r"[,.;:!?](?=[A-Za-z])", r"\g<0>\t"),
    ]
)  # fmt: skip
_PLAIN = Pattern(r"(?:(?:[A-Za-z][a-z]++(?:['\-][a-z]++)?|[aI])[,;:!?]?(?:[ \n]|\.?$)|[ \n])*+")
_SHORT_FORM = Pattern(rf"\b{any_of(*LEADING, *TRAILING)}\b")
_UNREADABLE = Pattern(r"[^A-Za-z\s',.;:!?\-]")
_OTHER_SCRIPT = Pattern(
    rf"(?V1){LINK_TARGET}(*SKIP)(*FAIL)|[\p{{L}}--\p{{Latin}}\p{{Greek}}\p{{Common}}]|\p{{Greek}}{{2}}"
)
_ENGLISH_ONLY = "this model reads English only, and the text has letters of another script"
_MARKS = Pattern(r"\s*+([,.;:!?])[\s,.;:!?]*+")


def spell(text: str) -> str:
    """Raises SpeechError for letters that the model would drop in silence."""
    if _PLAIN.fullmatch(text) and not _SHORT_FORM.search(text):
        return text
    if not text.isascii():
        text = _TO_ASCII.apply(text)
    text = _SHORT_FORMS.apply(text)
    if any(map(str.isdigit, text)):
        text = NUMBERS.apply(text)
    text = _LETTERS_AND_SYMBOLS.apply(text)
    if _UNREADABLE.search(text):
        raise SpeechError("unsupported_text", _ENGLISH_ONLY)
    return text


def check_script(text: str) -> None:
    """Raises now for most of what `spell` would refuse later, and is quick on a text of any length."""
    if not text.isascii() and _OTHER_SCRIPT.search(text):
        raise SpeechError("unsupported_text", _ENGLISH_ONLY)


def punctuate(text: str) -> str:
    """Leaves one mark, the strongest, wherever several have met, and none at the start."""
    text = _MARKS.sub(lambda marks: min(marks[0].strip(), key="?!.;:, ".index) + " ", text)
    return text.lstrip(",.;:!? ").rstrip()
