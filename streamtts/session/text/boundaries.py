"""Where a speaker may stop: the ends of sentences and clauses, and the least bad place when there is neither."""

from collections.abc import Sequence

from streamtts.session.text.cleanup import CITATION
from streamtts.session.text.english.abbreviations import LEADING, MONTHS, NUMBERED, SENTENCE_STARTER, TRAILING, UNITS
from streamtts.session.text.languages import BEFORE_ORDINALS, LANGUAGES, MONTH_STEMS, STARTERS, TITLES
from streamtts.session.text.patterns import Pattern, any_of
from streamtts.session.text.tokens import Break, Token

# Matched backwards from a word's end, past closing quotes, brackets, emphasis, emoji and citations.
# Armenian's full stop is often typed as a colon, and Greek's question mark as a semicolon.
_STOP = Pattern(
    r"(?r)(?<stop>(?!!=)[\p{Sentence_Terminal}…\u037e]|(?<=\p{Armenian}):|(?<=\p{Greek}{2});)"
    rf"(?<after>(?:{CITATION}|\[\^\w+\]|[^\p{{L}}\p{{N}}\p{{Sentence_Terminal}}…\u037e,;:，、])*+)"
)
_PAUSE = Pattern(r"(?r)[,;:，、；：،؛—–][^\p{L}\p{N},;:，、；：،؛—–]*+")
_CLOSER = Pattern(r"[\"'“\p{Pe}\p{Pf}]")
_STARTER = Pattern(rf"[¿¡]|\W*+(?:{SENTENCE_STARTER}|{any_of(STARTERS)}\b(?!\.))")
# "now." of "now.Your", but nothing of an address, a call or a name such as "System.Console".
GLUED_SENTENCE = Pattern(
    r"(?![^@/\\_=(`]*+[@/\\_=(`])(?!www\.)(?:"
    r"[^.!?]*+(?:\.|[!?]++)[\"”)]?(?<=^\W*+[\p{Ll}\d][^.]*\w\W++|[!?]\W?|\d\.)(?=\p{Lu}\p{Ll}++(?![\w]|\.\p{Ll}))"
    rf"|[^.!?]{{2,}}+[.!?]++[\"”)]?(?={SENTENCE_STARTER}|\p{{Lu}}\p{{Ll}}++[!?,]))"
)
LIST_MARKER = Pattern(r"[^\w$]*+(?<label>\d{1,3}|[a-z]|[ivx]{2,4})(?:\.\)?|\))\W*+")
_CAPITAL_MARKER = Pattern(r"\W*+(?:[A-Z]|[IVX]++)\.\W*+")
_BULLETS = "•‣⁃"

# An abbreviation may be glued to what precedes it: a dash, a bracket, a terminal's colour code.
_LAST_WORD = Pattern(r"(?r)(?<=^|[^\p{L}.]|\dm)(?<word>[\p{L}°][\p{L}\p{M}.°]*?)\p{Cf}?\.[^\w.]*+")
_SHORT = frozenset({*TRAILING, *MONTHS, *map(str.upper, MONTHS), *map(str.lower, MONTHS), *UNITS, "co", "st", "Bros"})
# A lone letter, letters with dots, or a word with no vowel. A letter after a space was spelled out, and is no initial.
_INITIALS = Pattern(r"(?r)(?:(?<![\w'’ /°])[\p{LC}\p{Arabic}]|\p{L}\.\p{L}{1,2})\p{Cf}?\.[^\w.]*+")
_NO_VOWEL = Pattern(r"(?V1)(?i:(?![hms]++$)[a-zа-я--aeiouyаеиоуыэюяъ])[a-zа-я--aeiouyаеиоуыэюяъ]++")
_ORDINAL = Pattern(r"\W*+(?:\d{1,3}|[IVX]++)\.")
_MONTH = Pattern(MONTH_STEMS)
_CYRILLIC = Pattern(r"\p{Cyrillic}")
_GOES_ON = Pattern(r"[(\[]?\p{Ll}|[—–]$")
_DASHES = ("—", "–", "-")
_CONNECTIVE = Pattern(
    "and|but|or|so|because|although|though|while|when|where|which|who|that|if|unless|until|after|before|with|without"
)
_CLINGING = Pattern(r"(?i)an?|the|of|to|my|your|his|her|its|our|their|.*[\d.]")
_BEFORE_NUMBERS = Pattern(r"(?i)an?|the|of|to|is|was|are|at|by|in|on|or|and|than|step|page|number|option|[=+×\-]")


class Boundaries:
    """Follows one turn's words, and says where its sentences end. It sees no tag and no word that is not spoken."""

    def __init__(self, language: str) -> None:
        self._language = LANGUAGES.get(language)
        self._last = self._before_last = ""
        self._last_is_marker = False
        self._next_label = ""  # that of a list's next item
        self._in_guillemets = self._in_title = False

    def add(self, token: Token, *, opens_sentence: bool) -> None:
        text = token.spoken.rstrip()
        if text.isalpha() and token.opens < Break.LINE:  # the commonest kind, which changes nothing else
            self._before_last, self._last, self._last_is_marker = self._last, text, False
            return
        marker = LIST_MARKER.fullmatch(text)
        label, is_next_item = marker["label"] if marker else "", self._is_next_item(text)
        is_first_item = label in ("1", "a") and (opens_sentence or self._last.endswith(":"))
        # Once a list has run over lines, a number within a line is not one of its markers.
        if is_first_item or (is_next_item and token.gap != "\n"):
            self._next_label = str(int(label) + 1) if label.isdigit() else chr(ord(label) + 1)
        elif token.opens >= Break.LINE:
            self._next_label = ""
        self._last_is_marker = bool(marker and (opens_sentence or is_first_item or is_next_item)) or (
            token.gap == "\n" and bool(_CAPITAL_MARKER.fullmatch(text))
        )
        self._in_guillemets = text == "«" or (self._in_guillemets and "»" not in text)
        self._in_title = ("《" in text or self._in_title) and "》" not in text
        self._before_last, self._last = self._last, text

    def break_before(self, token: Token) -> Break:
        """A bullet, or a list's next marker, starts a line even where none was typed."""
        text = token.spoken
        is_item = text[:1] in _BULLETS or (self._is_next_item(text) and self._last not in _BULLETS)
        return max(token.opens, Break.LINE) if text and is_item else token.opens

    def ends_sentence(self, following: str | None) -> bool:
        """Whether one ends at the last word. With no `following`, whether that is certain whatever follows."""
        text = self._last
        if text[-1:].isalnum() or self._last_is_marker or self._in_title:
            return False
        if text == "»" and has_stop(self._before_last):
            return bool(following) and not _GOES_ON.match(following)
        if not (stop := _STOP.match(text)) or "[...]" in text or "[…]" in text:
            return False
        short = _LAST_WORD.match(text)
        word = short["word"] if short else ""
        is_title = word in LEADING or word in TITLES or (self._language and word in self._language.leading)
        if is_title and not stop["after"].strip("\u202c"):
            return False
        ordinal = _ORDINAL.fullmatch(text)
        if word in _SHORT or _INITIALS.match(text) or (ordinal and self._language and self._language.dotted_ordinals):
            return bool(following and _STARTER.match(following))
        may_be_ordinal = ordinal and self._before_last.lower() in BEFORE_ORDINALS
        is_ellipsis = text.endswith(("..", "…")) or not text.strip(".")
        if not (
            word in NUMBERED
            or may_be_ordinal
            or is_ellipsis
            or self._in_guillemets
            or self._language
            or _CLOSER.search(stop["after"])  # "Really?" she asked.
            or _CYRILLIC.search(text)
            or "°" in text  # "350°F. for an hour"
            or _NO_VOWEL.fullmatch(word)
            or text == "Yahoo!"
        ):
            return True
        if not following or following[0] == "»" or (may_be_ordinal and _MONTH.match(following)):
            return False
        if word in NUMBERED:
            return not following[0].isdigit()
        if is_ellipsis and (following[0] == "." or following == "I"):
            return False
        if stop["stop"] in "!?" and not stop["after"] and text != "Yahoo!":
            return following not in _DASHES  # "Зачем? — спросил он."
        return not _GOES_ON.match(following)

    def _is_next_item(self, text: str) -> bool:
        marker = LIST_MARKER.fullmatch(text) if self._next_label else None
        return bool(marker and marker["label"] == self._next_label and not _BEFORE_NUMBERS.fullmatch(self._last))


def has_stop(text: str) -> bool:
    return not text.isalnum() and bool(_STOP.match(text))


def has_pause(text: str) -> bool:
    return not text.isalnum() and bool(_PAUSE.match(text))


def best_cut(words: Sequence[str], sizes: Sequence[int], limit: int) -> int:
    """How many of `words`, which together pass `limit`, to keep: at least one, and not so many as to strand a few."""
    total = sum(sizes)
    best, best_rank, size = 1, -1, 0
    for count in range(1, len(words)):
        size += sizes[count - 1]
        if size > limit:
            break
        last = words[count - 1]
        if size < limit // 4 or total - size < limit // 8:
            rank = 0
        elif has_pause(last):
            rank = 4
        elif _CLINGING.fullmatch(last):
            rank = 1
        else:
            rank = 3 if _CONNECTIVE.fullmatch(words[count]) else 2
        if rank >= best_rank:
            best, best_rank = count, rank
    return best
