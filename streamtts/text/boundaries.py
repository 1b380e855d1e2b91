"""Where a speaker may stop: the ends of sentences and clauses, and the least bad place when there is neither."""

from collections.abc import Sequence

from streamtts.text.english.abbreviations import LEADING, MONTHS, NUMBERED, SENTENCE_STARTER, TRAILING, UNITS, any_of
from streamtts.text.lexer import Token
from streamtts.text.patterns import Pattern

# Matched backwards from a word's end, past closing quotes, brackets, emphasis and emoji.
_STOP = Pattern(r"(?r)[\p{Sentence_Terminal}…]([^\p{L}\p{N}\p{Sentence_Terminal},;:，、]*+)")
_PAUSE = Pattern(r"(?r)[,;:，、；：،؛—–][^\p{L}\p{N},;:，、；：،؛—–]*+")
_CLOSER = Pattern(r"[\"'\p{Pe}\p{Pf}]")
# An abbreviation may be glued to what precedes it: a dash, a bracket, a terminal's colour code.
_AT_END = r"(?r)(?<=^|\P{L}|\dm)"
_LEADING = Pattern(rf"{_AT_END}{any_of(*LEADING)}\.")
_NUMBERED = Pattern(rf"{_AT_END}{any_of(*NUMBERED)}\.")
_SHORT = Pattern(rf"{_AT_END}(?:{any_of(*TRAILING, *MONTHS, *UNITS)}|(?<!['’])\p{{Lu}}|\p{{L}}\.\p{{L}})\.[^\w.]*+")
_ITEM_NUMBER = Pattern(r"\W*+\d{1,3}\.\W*+")
_STARTER = Pattern(rf"\W*+{SENTENCE_STARTER}")
_CONNECTIVE = Pattern(
    "and|but|or|so|because|although|though|while|when|where|which|who|that|if|unless|until|after|before|with|without"
)
_CLINGING = Pattern(r"(?i)an?|the|of|to|my|your|his|her|its|our|their|.*[\d.]")


def ends_sentence(token: Token, following: Token | None, *, opens_line: bool) -> bool | None:
    """None if that depends on the following word, and it has not come yet."""
    if following and starts_line(following):
        return True
    stop = None if token.is_tag or token.text[-1].isalnum() else _STOP.match(token.text)
    if not stop or _LEADING.match(token.text) or (opens_line and _ITEM_NUMBER.fullmatch(token.text)):
        return False
    if _NUMBERED.match(token.text):
        return not following.text[0].isdigit() if following else None
    if _SHORT.match(token.text):
        return bool(_STARTER.match(following.text)) if following else None
    if _CLOSER.search(stop[1]) or token.text.endswith(("..", "…")):
        return not following.text[0].islower() if following else None  # "Really?" she asked.
    return True


def starts_line(token: Token) -> bool:
    """A line that starts in lower case is taken for the rest of a wrapped one."""
    return token.after_blank_line or (token.gap == "\n" and not token.text[0].islower())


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
