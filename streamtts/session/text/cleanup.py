"""Removes what is written to be seen and not heard: Markdown, citations, emoji and control characters.

In a passage, a newline stands before each word that starts a line.
"""

from streamtts.session.text.patterns import Match, Pattern
from streamtts.session.text.tokens import Passage, Rules

CITATION = r"\[[1-9]\d{0,2}(?:[,\-–] ?\d{1,3}){0,9}\]"
_CITATIONS = rf"{CITATION}(?:,? ?{CITATION})*+"
# After these, numbers in brackets are an index or a list, and part of what is being said.
_NO_CITATION = (
    r"\n|`[^`\s]*|\b\p{Latin}|_\w*|\[\w*[a-z0]\]|\b(?:arr|args|argv|array|nums)"
    r"|[=+:] |=|[\"']:|\b(?i:is|are|was|were|be|of|to|in|into|or|the|as|like|between|within|from|with|for|at|by|than"
    r"|for example,?|e\.g\.,?|press|type|enter|choose|select|dial|reply|option|choice|item|step|section|list|array"
    r"|range|interval|vector|(?:return|give|get|print|output|input|contain|become|yield|produce|equal)s?) "
)
# A call's argument, as in sum([1, 2]), and a list of lists.
_CODE_LIST = r"(?:(?<=\w)\(|\[(?=\[\d++,))\[[\[\]\d, ]++"
_NUMBER_PAIR = Pattern(r"\b(\d++), ?(?=(\d++))")
_EMOJI = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u2500-\u25ff★☆✓✗•‣⁃]"
_KEYED = r"\b(?i:press(?:es|ed|ing)?|dial(?:s|l?ed|l?ing)?|hit|tap|push|enter|followed by)\b"
# Not emphasis that starts with a count, as in "*20 people came. Then more.*", whose end may be in a later sentence.
_STAR_CODE = r"\d\d\d?(?:#|,? (?:to|for|before|first|and|or|then|if|on|is)\b|[^\w*]*+$)[^*]*+$"
_PLAIN = Pattern(r"(?:[\p{L} \n'’]|[,.!?;:](?![,.!?DP]| \.)|\b-\b)*+")


def _unless_data(citations: Match) -> str:
    """Sources are cited in rising order, so numbers in any other order are data."""
    return citations[0] if any(int(a) >= int(b) for a, b in _NUMBER_PAIR.findall(citations[0])) else ""


_RULES = Rules(
    [
        (r"\x1b\[[\d;]{0,20}m", ""),  # terminal colours
        (r"\u200b", " "),
        (r"[\ufe00-\ufe0f\u20e3\ufffc\ufffd]", ""),
        # Joiners are part of the spelling in Persian and in Indic scripts.
        (r"[\p{Cc}\p{Cf}\p{Cs}\p{Co}--\n](?<![\p{L}\p{Mn}][\u200c\u200d])", ""),
        (rf"{_EMOJI}++|(?<!\S)[:;]-?[()DP](?!\S)", " "),
        (r"<((?:https?://|mailto:)[^\s<>]++)>", r"\1"),
        (r"(?<=\n)(?:`{3,}+|~{3,}+)[^\s`~]*+(?!\S)|\$\$++", ""),
        (rf"(?:{_CODE_LIST}|(?=\[)(?<={_NO_CITATION})(?:{CITATION})++)(*SKIP)(*FAIL)"
         rf"|\({_CITATIONS}\)|\[?{_CITATIONS}(?! =)", _unless_data),
        (r"【\d[^【】]{0,80}】|\[(?:citation needed|cite: [\d, ]++)\]", ""),
        (r"\[\^\w{1,20}\]:?|(?<=\n[\-*+] )\[[xX]\]", ""),  # footnote marks and task boxes
        (r"(?<=[\p{LC}\d_])(?:\[|\]\[?)(?=[\p{LC}\d_])", " "),
        (r"(?<!\w)!\[|[\[\]`]|~~++|\\(?=[*_#\[\]()$.!|\-])", ""),
        # A telephone's key, as in "press *", "the * key" and "*67".
        (rf"\*(?<={_KEYED}(?:[^.*]{{0,30}}(?:then|or|and|,))? [\"'“]?\*)(?=[\d#]*+(?:[\s.,;!?\"'”)]|$))"
         rf"|\*(?<= [\"'“]?\*)(?=[\"'”]? (?:key|button)|{_STAR_CODE})(?<![\d)] \*)", " star "),
        (r"(?<=\n(?:> ){0,3})(?:#{1,6}|>++|[\-+*–—])(?!\S)", ""),
        # Rules, and the line under a table's header.
        (r"(?<!\S)[|:]*+[\-=_*]{3}[\-=_*|:]*+(?!\S)|(?<=\| ?):?-++:?(?= ?\|)", ""),
        (r"(?<=\n)\||\|(?=\n|$)", ""),
        (r"(?<=\n[ |]*)\|++", ""),
        (r"(?<!\S)\|(?!\S)", ","),
        (r"(?<=[^\s<|])\|(?=[^\s>|])", ", "),
        (r"(?<=\d)\*\*(?=\d)|(?<=\d )\*\*(?= \d)", "^"),
        (r"(?<=[\d)]|\b[a-z])\*(?=[\d(]|[a-z]\b)|(?<=[\w)] )\*(?= [\w(\p{Sc}\-])", "×"),
        (r"\*++|(?<![\p{L}\p{N}])_++|_++(?![\p{L}\p{N}])", ""),
        (r"\.(?: \.){2,}+", "..."),
        (r"([!?.,\-])\1{3,}+", r"\1\1\1"),
    ]
)  # fmt: skip


def clean(passage: Passage) -> None:
    if not _PLAIN.fullmatch(passage.text):
        passage.rewrite(_RULES)
