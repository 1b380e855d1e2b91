"""Brings text into the letters a to z, and refuses what cannot be brought."""

import unicodedata
from collections.abc import Mapping

import regex

from streamtts.link.errors import SpeechError
from streamtts.link.speech import ModelInfo
from streamtts.session.text.english.numbers import say
from streamtts.session.text.markup import HIDDEN_BLOCKS, LINK_TARGET, PHONEMES
from streamtts.session.text.patterns import Match, Pattern
from streamtts.session.text.tokens import Rules, Token

_MAX_NAMED_CHARS = 40
# What Unicode's own decompositions leave alone, or get wrong for speech.
_FOLDS = str.maketrans(
    {"’": "'", "‘": "'", "ʼ": "'", "ʻ": "'", "´": "'", "‐": "-", "‑": "-", "‒": "-", "⁄": "/", "。": "."}
    | {"、": ",", "ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "th", "þ": "th", "ı": "i"}
    | {"Æ": "Ae", "Œ": "Oe", "Ø": "O", "Ł": "L", "Đ": "D", "Ð": "Th", "Þ": "Th", "ħ": "h", "№": "No.", "″": '"'}
)
_UNREADABLE = Pattern(r"[^A-Za-z\s',.;:!?\-]")
_OTHER_SCRIPT = r"[\p{L}--\p{Latin}\p{Greek}\p{Common}]\p{Block=IPA_Extensions}"
# Each of these is passed over in one step, even if it is never closed, which keeps the search linear.
_UNSAID = (
    rf"(?is:<({HIDDEN_BLOCKS})\b.*?(?:</\1>|\Z)|<!--.*?(?:-->|\Z)|<sub [^<]*+|<[a-z][^<>]*+>)"
    rf"|{PHONEMES}|{LINK_TARGET}|【\d[^【】]*+】"
)
_FOREIGN = Pattern(rf"(?V1)(?:{_UNSAID})(*SKIP)(*FAIL)|[{_OTHER_SCRIPT}]|\p{{Greek}}{{2}}")
_WORD_START, _WORD_END = Pattern(r"(?r)\w*+"), Pattern(r"\w*+")


def name_symbol(match: Match) -> str:
    name = unicodedata.name(match[0], "").lower()
    return say(regex.sub(r"^greek \w+ letter |^n-ary | sign$", "", name, concurrent=False))


def _decomposed(match: Match) -> str:
    return unicodedata.normalize("NFKD", match[0].translate(_FOLDS)).translate(_FOLDS)


def _power(match: Match) -> str:
    return f"^{_decomposed(match)} "


TO_ASCII = Rules(
    [
        (r"[¼-¾⅐-⅞]", r" \g<0>"),
        # A power would otherwise join its number: 10⁶ is not 106.
        (r"(?<=\b\d{1,3}|\b\p{L})(?![²³](?![⁰¹²³⁴-⁹]))⁻?[⁰¹²³⁴-⁹]++", _power),
        (r"(?<=\d\s?)[º˚]", "°"),
        (r"−(?=\p{Sc}?\.?\d)", "-"),
        (r"[^\x00-\x7f²³≠]++", _decomposed),
        (r"\p{M}++|[\u200c\u200d]", ""),
        (r"[\d--0-9]", lambda match: str(unicodedata.digit(match[0], 0))),
        (r"(?<!\p{Greek})\p{Greek}(?!\p{Greek})(?!(?<=\d\s?μ)[mgs](?![\w'\-]|\.\w))", name_symbol),
    ]
)


def check_spelled(token: Token) -> None:
    """Raises SpeechError for letters that the model would drop in silence."""
    if _UNREADABLE.search(token.spoken):
        raise _refusal(token.written)


def check_text(text: str, info: ModelInfo, pronunciations: Mapping[str, str]) -> None:
    """Raises at once for most of what `check_spelled` would refuse later, and is quick on a text of any length."""
    if not info.letters_only or text.isascii():
        return
    # A word that has a pronunciation may be in any script.
    written = "".join(pronunciations)
    spared = {ord(letter): "x" for letter in {*written, *written.upper()} if not letter.isascii()}
    if found := _FOREIGN.search(text.translate(spared) if spared else text):
        at = found.start()
        before = _WORD_START.match(text, max(at - _MAX_NAMED_CHARS // 2, 0), at)[0]
        raise _refusal(before + _WORD_END.match(text, at, at + _MAX_NAMED_CHARS)[0])


def _refusal(word: str) -> SpeechError:
    shown = word.strip(".,;:!?")[:_MAX_NAMED_CHARS]
    return SpeechError("unsupported_text", f"this model reads English only, and cannot read {shown!r}")
