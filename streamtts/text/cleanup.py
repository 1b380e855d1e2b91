"""Removes what is written to be seen and not heard: Markdown, emoji and control characters.

Here and in `spelling`, a space or a newline stands before each of the caller's words, and no rule adds or removes
one: that is how a word keeps its place however it is rewritten. A rule that needs a space of its own writes a tab.
No rule pairs an opening mark with its closing one, since the two may fall in different segments.
"""

import html

from streamtts.text.patterns import Pattern, Rules

LINK_TARGET = r"(?<=\])\((?:[^\s()]|\([^\s()]*+\))*+\)?"
_HTML = "b|i|u|s|p|em|strong|br|hr|sub|sup|code|pre|ul|ol|li|div|span|h[1-6]"
_EMOJI = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u2500-\u25ff★☆✓✗•‣⁃]"
_PLAIN = Pattern(r"(?:[\p{L} \n,.!?;:'’]|\b-\b)*+")

_RULES = Rules(
    [
        (r"&(?:amp|lt|gt|quot|apos|nbsp|[mn]dash|#39);", lambda match: html.unescape(match[0]).replace("\xa0", "\t")),
        (r"\x1b\[[\d;]{0,20}m", ""),  # terminal colours
        (r"\u200b", "\t"),
        (r"[\ufe00-\ufe0f\u20e3\ufffc\ufffd]", ""),
        # Joiners are part of the spelling in Persian and in Indic scripts.
        (r"[\p{Cc}\p{Cf}\p{Cs}\p{Co}--\t\n](?<![\p{L}\p{Mn}][\u200c\u200d])", ""),
        (rf"{_EMOJI}++|(?<!\S)[:;]-?[()DP](?!\S)", "\t"),
        (rf"(?i)</?(?:{_HTML})/?>", "\t"),
        (r"<((?:https?://|mailto:)[^\s<>]++)>", r"\1"),
        (r"(?<=\n)(?:`{3,}+|~{3,}+)[^\s`~]*+(?!\S)|\$\$++", ""),
        # A link's target, which is a word of its own after an ideograph; then footnote marks and task boxes.
        (rf"{LINK_TARGET}|(?<=\] )\(https?://[^\s)]*+\)", ""),
        (r"\[\^\w{1,20}\]:?|(?<=\n[\-*+] )\[[xX]\]", ""),
        (r"(?<=\w)\[(?=\w)|(?<=\w)\](?=\w)", "\t"),
        (r"(?<!\w)!\[|[\[\]`]|~~++|\\(?=[*_#\[\]()$.!|\-])", ""),
        (r"(?<=\n(?:> ){0,3})(?:#{1,6}|>++|[\-+*–—])(?!\S)", ""),
        # Rules, and the line under a table's header.
        (r"(?<!\S)[|:]*+[\-=_*]{3}[\-=_*|:]*+(?!\S)|(?<=\| ?):?-++:?(?= ?\|)", ""),
        (r"(?<=\n)\||\|(?=\n|$)", ""),
        (r"(?<=\n[ |]*)\|++", ""),
        (r"(?<!\S)\|(?!\S)", ","),
        (r"(?<=[^\s<|])\|(?=[^\s>|])", ",\t"),
        (r"(?<=\d)\*\*(?=\d)|(?<=\d )\*\*(?= \d)", "^"),
        (r"(?<=[\d)]|\b[a-z])\*(?=[\d(]|[a-z]\b)|(?<=[\w)] )\*(?= [\w(\p{Sc}\-])", "×"),
        (r"\*++|(?<![\p{L}\p{N}])_++|_++(?![\p{L}\p{N}])", ""),
        (r"([!?.,\-])\1{3,}+", r"\1\1\1"),
    ]
)


def clean(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else _RULES.apply(text)
