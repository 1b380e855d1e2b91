"""Formulas in TeX, as LLMs write them, put into the plain symbols that a model has seen in prose."""

import html

from streamtts.session.text.patterns import Match, Pattern
from streamtts.session.text.tokens import Passage, Rules

# A dollar sign is far more often money, and text waits while it may be either. So between single dollars the first
# word of prose or end of a sentence rules a formula out, unless a command or an equals sign has come before that word.
_TERM = (
    r"\\(?:text|mathrm)\{[^{}$\n]*+\}|\\[A-Za-z]++|\\.|(?!(?:an?d?|or|to|for|per|the|is|in|of) [\w$])[A-Za-z]{1,3}+"
    r"(?![A-Za-z])|[.!](?!\s)|(?<= )a(?= )|[^$\\\p{L}.!?\n]|\p{Greek}"
    r"|[a-z]++(?= ?=)|(?<=(?:\\|[A-Za-z)] ?=)[^$]*)[A-Za-z]++"
)
FORMULA = (
    rf"(?<![\w$])\$(?![\s$])(?<formula>(?:{_TERM}){{1,200}}+)(?<![\s\-–/])\$(?![\d$])"
    # Padded with spaces, it must also show that it is one: "10 $ ou 20 $" is money.
    rf"|(?<![\w$])\$ (?=[A-Za-z] \$|[\w(][^$\\=^_+\n]{{0,40}}+[\\=^_+]|\\)(?<formula>(?:{_TERM}){{1,200}}+)"
    r"(?<=[\w)}\]] )\$(?! ?\d|\w)"
    r"|\$\$(?![$.,])(?<formula>[^$]{1,800}+)\$\$"
    r"|\\\((?<formula>(?:[^\\\n]|\\[^)]){1,400}+)\\\)"
    # Markdown also escapes brackets, as in \[sic\], but then no symbol stands between them.
    r"|\\\[(?![\w ]++\\\])(?<formula>(?:[^\\]|\\[^\]]){1,800}+)\\\]"
)
# It starts with an amount, goes on after a space, and has no operator: "$5, 20 R$".
_MONEY = Pattern(r"\$\d[\d.,]*+ [^=+\-^<>*/\\]*+")

# Other commands, the Greek letters among them, have the same names as HTML's entities.
_COMMANDS = {
    "cdot": "×", "div": "÷", "neq": "≠", "to": "→", "infty": "∞", "sqrt": "√", "ldots": "…", "dots": "…", "cdots": "…",
    "circ": "°", "partial": "∂", "sim": "≈", "lt": "<", "gt": ">",
}  # fmt: skip
_LAYOUT = r"left|right|[bB]igg?[lr]?|q?quad|displaystyle|limits|boxed|text\w*+|math\w++|operatorname|vec|hat|overline"
_GROUP = r"\s*+(?:\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}|(\w))"


def _fraction(match: Match) -> str:
    sides = (match[1] or match[2] or "", match[3] or match[4] or "")
    bar = "/" if "".join(sides).isdigit() else " ÷ "
    return " " + bar.join(f"({side})" if any(sign in side for sign in "+-/") else side for side in sides) + " "


def _command(match: Match) -> str:
    symbol = html.unescape(f"&{match[1]};")
    return f" {_COMMANDS.get(match[1]) or (symbol if len(symbol) == 1 else match[1])} "


_RULES = Rules(
    [
        (r"\\(?:begin|end)\{[\w*]++\}|\\[,;:! ]|(?<!\\)&|\s++", " "),
        (r"\\\\", ", "),
        (rf"\\(?:{_LAYOUT})(?![A-Za-z])", ""),
        *[(rf"\\[dt]?frac{_GROUP}{_GROUP}", _fraction)] * 2,  # once more for a fraction within one
        (r"\^\{?\\circ\}?", "°"),
        (r"\\sqrt\[(\w++)\]", lambda match: {"3": " ∛ ", "4": " ∜ "}.get(match[1], f" {match[1]} √ ")),
        (r"\\([A-Za-z]++)", _command),
        (r"\^(?:([23])(?!\d)|\{([23])\})", lambda match: "²" if "2" in match[0] else "³"),
        (r"\{,\}", ","),
        (r"\\|\{|\}", ""),
        (r"_|(?<=\d)(?=[a-z])", " "),
        (r"(?<=[\w)²³] *+)-", " − "),
        (r"\*", "×"),
    ]
)


def read(mark: Match) -> str | None:
    """What is said for a match of `FORMULA`. None if it is money after all."""
    if _MONEY.fullmatch(mark[0]):
        return None
    passage = Passage([mark["formula"]])
    passage.rewrite(_RULES)
    return f" {' '.join(passage.text.split())} "
