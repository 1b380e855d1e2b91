"""Blocks that are never spoken, nor sent back as words: an LLM's reasoning and tool calls, and what HTML hides."""

from msgspec import Struct

from streamtts.session.text.patterns import Pattern

# Nobody writes these in prose, so they hide the rest of the turn if they never close.
REASONING = (
    r"(?:\w{1,12}:)?(?:think|thinking|thought|reasoning|reflection|scratchpad"
    r"|(?:tool|function)[_\-](?:call|use|result|response|output|code)s?)"
)
# These may be placeholders, as in "run <tool> --help", so they hide only what they are seen to enclose.
ENCLOSING = "details|script|style|tool|function"
# The most that such a block may hold, and the longest closing tag.
MAX_ENCLOSED_CHARS, MAX_CLOSER_CHARS = 32_000, 64

_FIRST_TAG = Pattern(r"(?i)<(/?)(?:\w{1,12}:)?think(?:ing)?\s{0,8}>")
_IN_PROSE = Pattern(r"(?<=\w |`)")


class Hidden(Struct):
    """Nothing is said from here to the end of a match of `closer`."""

    closer: Pattern
    is_certain: bool


def drop_unopened_reasoning(text: str) -> str:
    """Some chat templates put <think> in the prompt, so a reply holds only the closing tag."""
    tag = _FIRST_TAG.search(text)
    return text[tag.end() :] if tag and tag[1] and not _IN_PROSE.match(text, tag.start()) else text
