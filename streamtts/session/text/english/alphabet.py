"""Brings text into the letters a to z, and refuses what cannot be brought."""

import unicodedata

import regex

from streamtts.link.errors import SpeechError
from streamtts.session.text.english.numbers import say
from streamtts.session.text.patterns import Match, Pattern
from streamtts.session.text.tokens import Rules, Token

MAX_NAMED_CHARS = 40
# What Unicode's own decompositions leave alone, or get wrong for speech.
_FOLDS = str.maketrans(
    {"’": "'", "‘": "'", "ʼ": "'", "ʻ": "'", "´": "'", "‐": "-", "‑": "-", "‒": "-", "⁄": "/", "。": "."}
    | {"、": ",", "ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "th", "þ": "th", "ı": "i"}
    | {"Æ": "Ae", "Œ": "Oe", "Ø": "O", "Ł": "L", "Đ": "D", "Ð": "Th", "Þ": "Th", "ħ": "h", "№": "No.", "″": '"'}
)
_UNREADABLE = Pattern(r"[^A-Za-z\s',.;:!?\-]")


def name_symbol(match: Match) -> str:
    name = unicodedata.name(match[0], "").lower()
    return say(regex.sub(r"^greek \w+ letter |^n-ary | sign$", "", name, concurrent=False))


def _decomposed(match: Match) -> str:
    return unicodedata.normalize("NFKD", match[0].translate(_FOLDS)).translate(_FOLDS)


def _power(match: Match) -> str:
    return f"^{_decomposed(match).replace('−', '-')} "


def _ohms(match: Match) -> str:
    prefix = {"": "", "m": "milli", "k": "kil", "K": "kil", "M": "meg"}[match[1]]
    return say(f"{prefix}ohm{'' if match[2] else 's'}")


# What the rules for numbers need first.
NUMERALS = Rules(
    [
        (r"[¼-¾⅐-⅞]", lambda match: " " + _decomposed(match)),
        # A power would otherwise join its number: 10⁶ is not 106.
        (r"(?<=\b\d{1,3}|\b\p{L})(?![²³](?![⁰¹²³⁴-⁹]))⁻?[⁰¹²³⁴-⁹]++", _power),
        (r"(?<=\d\s?)[º˚]", "°"),
        (r"(?<=\d\s?)([mkKM]?)[\u03a9\u2126](?<=(?<![\d.,])(1)\s?\D++|)", _ohms),
        (r"−(?=\p{Sc}?\.?\d)", "-"),
    ]
)
TO_ASCII = Rules(
    [
        (r"[^\x00-\x7f²³≠]++", _decomposed),
        (r"\p{M}++|[\u200c\u200d]", ""),
        (r"[\d--0-9]", lambda match: str(unicodedata.digit(match[0], 0))),
        (r"(?<!\p{Greek})\p{Greek}(?!\p{Greek})(?!(?<=\d\s?μ)[mgs](?![\w'\-]|\.\w))", name_symbol),
    ]
)


def check_spelled(token: Token) -> None:
    """Raises SpeechError for letters that the model would drop in silence."""
    if _UNREADABLE.search(token.spoken):
        raise refusal(token.written)


def refusal(word: str) -> SpeechError:
    shown = word.strip(".,;:!?")[:MAX_NAMED_CHARS]
    return SpeechError("unsupported_text", f"this model reads English only, and cannot read {shown!r}")
