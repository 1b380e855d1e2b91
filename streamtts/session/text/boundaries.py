"""Where a speaker may stop: the ends of sentences and clauses, and the least bad place when there is neither."""

from collections.abc import Sequence

from streamtts.session.text.cleanup import CITATION
from streamtts.session.text.english.abbreviations import SENTENCE_STARTER
from streamtts.session.text.languages import LANGUAGES
from streamtts.session.text.patterns import Pattern
from streamtts.session.text.stops import GOES_ON, Stop, ends_sentence
from streamtts.session.text.tokens import Break, Token

# Matched backwards from a word's end, past closing quotes, brackets, emphasis, emoji and citations.
# Armenian's full stop is often typed as a colon, and Greek's question mark as a semicolon.
_STOP = Pattern(
    r"(?r)(?<stop>(?!!=)[\p{Sentence_Terminal}…\u037e]|(?<=\p{Armenian}):|(?<=\p{Greek}{2});)"
    rf"(?<after>(?:{CITATION}|\[\^\w+\]|[^\p{{L}}\p{{N}}\p{{Sentence_Terminal}}…\u037e,;:，、])*+)"
)
_PAUSE = Pattern(r"(?r)[,;:，、；：،؛—–][^\p{L}\p{N},;:，、；：،؛—–]*+")
# "now." of "now.Your", but nothing of an address, a call or a name such as "torch.Tensor".
GLUED_SENTENCE = Pattern(
    r"(?![^@/\\_=(`]*+[@/\\_=(`])(?!www\.)(?:"
    r"[^.!?]*+(?:[!?]++|(?<=\d)\.)[\"”)]?(?=\p{Lu}\p{Ll}++(?![\w]|\.\p{Ll}))"
    rf"|[^.!?]{{2,}}+[.!?]++[\"”)]?(?={SENTENCE_STARTER}|\p{{Lu}}\p{{Ll}}++!))"
)
LIST_MARKER = Pattern(r"[^\w$]*+(?<label>\d{1,3}|[a-z]|[ivx]{2,4})(?:\.\)?|\))\W*+")
_CAPITAL_MARKER = Pattern(r"\W*+(?:[A-Z]|[IVX]++)\.\W*+")
_BULLETS = "•‣⁃"
CONNECTIVE = Pattern(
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
        text, before = self._last, self._before_last
        if text[-1:].isalnum() or self._last_is_marker or self._in_title:
            return False
        if text == "»" and has_stop(before):
            return bool(following) and not GOES_ON.match(following)
        if not (found := _STOP.match(text)) or "[...]" in text or "[…]" in text:
            return False
        mark, after = found["stop"], found["after"]
        return ends_sentence(Stop(text, mark, after, before, following or "", self._language, self._in_guillemets))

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
        is_lopsided = size < limit // 4 or total - size < limit // 8
        rank = 0 if is_lopsided else cut_rank(words[count - 1], words[count])
        if rank >= best_rank:
            best, best_rank = count, rank
    return best


def cut_rank(last: str, following: str) -> int:
    """How natural a break between two words is, from 1 to 4."""
    if has_pause(last):
        return 4
    if _CLINGING.fullmatch(last):
        return 1
    return 3 if CONNECTIVE.fullmatch(following) else 2
