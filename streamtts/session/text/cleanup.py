"""Removes what is written to be seen and not heard: Markdown, citations, emoji and control characters.

In a passage, a newline stands before each word that starts a line.
"""

from streamtts.session.text.patterns import Pattern
from streamtts.session.text.tokens import Passage, Rules

CITATION = r"\[[1-9]\d{0,2}(?:[,\-–] ?\d{1,3}){0,9}\]"
# In doubt a number is said. It is taken for a citation only just after a stop, or where it stands apart from any word:
# in a run of brackets, in round brackets, or alone after its sentence.
_CITED = (
    rf"(?<=[\p{{L}}\d][.!?。][\"”’)]?)(?:{CITATION})++"
    rf"|(?<=[ \p{{Han}}]){CITATION}(?:,? ?{CITATION})++|(?<= )\(\[?(?:{CITATION},? ?)++\]?\)|^(?: {CITATION})++\.?$"
)
_EMOJI = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u2500-\u25ff★☆✓✗•‣⁃]"
_KEYED = r"\b(?i:press(?:es|ed|ing)?|dial(?:s|l?ed|l?ing)?|hit|tap|push|enter|followed by)\b"
# Not emphasis that starts with a count, as in "*20 people came. Then more.*", whose end may be in a later sentence.
_STAR_CODE = r"\d\d\d?(?:#|,? (?:to|for|before|first|and|or|then|if|on|is)\b|[^\w*]*+$)[^*]*+$"
_PLAIN = Pattern(r"(?:[\p{L} \n'’]|[,.!?;:](?![,.!?DP]| \.)|\b-\b)*+")
# An open bracket, and a star that may be a telephone's key.
_UNSETTLED = Pattern(r"\[[^\]]*+(?:\]\[[^\]]*+)?$|【[^】]*+$|\*\d")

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
        (_CITED, ""),
        (r"(?<![\w\]])\[(\p{L}[^\[\]\n]++)\]\[[^\[\]\n]*+\]", r"\1"),  # a link to a reference
        (r"<< ?(?=\p{L}{2})|(?<=\p{L}{2}[.!?]?) ?>>(?!\w)", ""),  # quotation marks
        (r"(?<=\p{L}{2}) [>›](?= \p{Lu}\p{L})", ","),  # a path through menus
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


def unsettled_from(text: str) -> int:
    """Where the first thing starts that a rule may still change, once words far ahead of it have come."""
    return found.start() if (found := _UNSETTLED.search(text)) else len(text)
