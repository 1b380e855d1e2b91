"""Whether a word that ends in a stop also ends its sentence: a list of rules, of which the first to answer decides."""

from collections.abc import Callable
from typing import NamedTuple

from streamtts.session.text.english.abbreviations import LEADING, MONTHS, NUMBERED, SENTENCE_STARTER, TRAILING, UNITS
from streamtts.session.text.languages import BEFORE_ORDINALS, MONTH_STEMS, STARTERS, TITLES, Language
from streamtts.session.text.patterns import Pattern, any_of

GOES_ON = Pattern(r"[(\[]?\p{Ll}|[—–]$")
_STARTER = Pattern(rf"[¿¡]|\W*+(?:{SENTENCE_STARTER}|{any_of(STARTERS)}\b(?!\.))")
_CLOSER = Pattern(r"[\"'“\p{Pe}\p{Pf}]")
# An abbreviation may be glued to what precedes it: a dash, a bracket, a terminal's colour code.
_STEM = Pattern(r"(?r)(?<=^|[^\p{L}.]|\dm)(?<stem>[\p{L}°][\p{L}\p{M}.°]*?)\p{Cf}?\.[^\w.]*+")
_SHORT = frozenset({*TRAILING, *MONTHS, *map(str.upper, MONTHS), *map(str.lower, MONTHS), "co", "st", "Bros"})
# A lone letter, letters with dots, or a word with no vowel. A letter after a space was spelled out, and is no initial.
_INITIALS = Pattern(r"(?r)(?:(?<![\w'’ /°])[\p{LC}\p{Arabic}]|\p{L}\.\p{L}{1,2})\p{Cf}?\.[^\w.]*+")
_NO_VOWEL = Pattern(r"(?V1)(?i:(?![hms]++$)[a-zа-я--aeiouyаеиоуыэюяъ])[a-zа-я--aeiouyаеиоуыэюяъ]++")
_CAPITALISED = Pattern(r"[\"“'‘*_]*+\p{Lu}\p{Ll}")
_ORDINAL = Pattern(r"\W*+(?:\d{1,3}|[IVX]++)\.")
_MONTH = Pattern(MONTH_STEMS)
_CYRILLIC = Pattern(r"\p{Cyrillic}")


class Stop(NamedTuple):
    word: str
    mark: str  # the stop itself
    after: str  # quotes, brackets and the like, between the stop and the word's end
    before: str  # the word before
    following: str  # the next word, or "" while that is unknown
    language: Language | None
    in_guillemets: bool

    @property
    def stem(self) -> str:
        """The word as an abbreviation: "Dr" of "(Dr.)"."""
        return found["stem"] if (found := _STEM.match(self.word)) else ""

    @property
    def may_be_ordinal(self) -> bool:
        return self.before.lower() in BEFORE_ORDINALS and bool(_ORDINAL.fullmatch(self.word))

    @property
    def is_ellipsis(self) -> bool:
        return self.word.endswith(("..", "…")) or not self.word.strip(".")


def _title(stop: Stop) -> bool | None:
    """A title leads into a name."""
    stem = stop.stem
    is_title = stem in LEADING or stem in TITLES or (stop.language and stem in stop.language.leading)
    return False if is_title and not stop.after.strip("\u202c") else None


def _closing_abbreviation(stop: Stop) -> bool | None:
    """No name follows "etc." or "lbs.", so a capital starts a sentence."""
    if stop.stem != "etc" and stop.stem not in UNITS:
        return None
    return bool(_CAPITALISED.match(stop.following) or _STARTER.match(stop.following))


def _abbreviation(stop: Stop) -> bool | None:
    """It ends one only before a usual first word: 5 p.m. Then, but not 5 p.m. Friday."""
    is_ordinal = stop.language and stop.language.dotted_ordinals and _ORDINAL.fullmatch(stop.word)
    is_short = stop.stem in _SHORT or _INITIALS.match(stop.word) or is_ordinal
    return bool(_STARTER.match(stop.following)) if is_short else None


def _numbered(stop: Stop) -> bool | None:
    """No. 5 is an abbreviation, and No. Not today is not."""
    return stop.following[:1] not in "»0123456789" if stop.stem in NUMBERED else None


def _beyond_doubt(stop: Stop) -> bool | None:
    """Most stops need no look at the next word, and so speech need not wait for it."""
    doubts = (
        stop.may_be_ordinal,
        stop.is_ellipsis,
        stop.in_guillemets,
        stop.language,  # it may have abbreviations that are not listed
        _CYRILLIC.search(stop.word),
        _NO_VOWEL.fullmatch(stop.stem),
        _CLOSER.search(stop.after),  # "Really?" she asked.
        "°" in stop.word,  # 350°F. for an hour
        stop.word == "Yahoo!",
    )
    return None if any(doubts) else True


def _still_open(stop: Stop) -> bool | None:
    """The next word is unknown, closes a quotation, is a date's month, or goes on with an ellipsis."""
    following = stop.following
    is_date = stop.may_be_ordinal and _MONTH.match(following)
    trails_on = stop.is_ellipsis and (following.startswith(".") or following == "I")
    return False if following[:1] in "»" or is_date or trails_on else None


def _exclamation(stop: Stop) -> bool | None:
    """Only a dash carries it on, as in Russian dialogue."""
    is_bare = stop.mark in "!?" and not stop.after and stop.word != "Yahoo!"
    return stop.following not in ("—", "–", "-") if is_bare else None


_RULES: tuple[Callable[[Stop], bool | None], ...] = (
    _title,
    _closing_abbreviation,
    _abbreviation,
    _numbered,
    _beyond_doubt,
    _still_open,
    _exclamation,
)


def ends_sentence(stop: Stop) -> bool:
    for rule in _RULES:
        if (answer := rule(stop)) is not None:
            return answer
    return not GOES_ON.match(stop.following)
