"""Markup that the lexer takes whole: HTML, SSML, other vendors' tags, entities, maths and the model's own tags."""

import html
import html.entities
from collections.abc import Callable
from functools import cache, lru_cache
from typing import TypeAlias

from streamtts.link.speech import ModelInfo
from streamtts.session.text import maths
from streamtts.session.text.english.characters import from_phonemes, name_characters
from streamtts.session.text.english.numbers import written_as
from streamtts.session.text.hidden import ENCLOSING, REASONING, Hidden
from streamtts.session.text.patterns import Match, Pattern
from streamtts.session.text.tokens import Break, Token

# Text stands in its word for the markup. A token stands alone. None means that it only looked like markup.
Meaning: TypeAlias = str | Token | Hidden | None

LINK_TARGET = r"\]\((?:[^\s()]|\([^\s()]*+\)){0,1000}+(?: \"[^\"\n]*+\")?\)"
PHONEMES = r"<<[^<>|\s]{1,8}(?:\|[^<>|\s]{1,8})++>>"
_VALUE = r"""(?:"[^"<>]*+"|'[^'<>]*+'|[^\s<>]+?)"""
# An attribute must have a value, or "a<b and c>d" would be a tag.
_ATTRIBUTES = rf"(?<attributes>(?:={_VALUE})?(?:\s++(?:[\w:\-]++\s*+=\s*+{_VALUE}|open|controls|disabled|checked))*)"
TAG = rf"<(?<closes>/?)(?<name>[A-Za-z][\w:\-]*+){_ATTRIBUTES}\s*+(?<empty>/?)>"
# Prose about a tag, as in "add a <script> tag", which opens nothing.
_NAMED_TAG = r"<([a-z][a-z\d]{0,15}+)>(?= (?:tag|token|element|block)s?\W)"
_NAMES_TAG = Pattern(_NAMED_TAG)
_REASONING = Pattern(rf"(?:(?i:<(?<name>{REASONING})(?:\s[^<>]{{0,200}}+)?(?<!/)>)|\[(?<name>THINK)\])(?!`)")
_SUPERSCRIPTS = str.maketrans("0123456789-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻")
_AFTER_STOP = r"(?<=\w[.!?,;:][\"”’)]?)"

_BREAKS = {
    **dict.fromkeys(("br", "li", "tr", "div", "ul", "ol", "dt", "dd", "pre"), Break.LINE),
    **dict.fromkeys(("p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "table"), Break.PARAGRAPH),
    "hr": Break.SECTION,
}
_STRENGTHS_S = {"none": 0.0, "x-weak": 0.1, "weak": 0.2, "medium": 0.4, "strong": 0.7, "x-strong": 1.2}
_SOUND = (
    r"(?:laugh|chuckl|giggl|sigh|gasp|cough|sniff|sniffl|sneez|groan|yawn|whisper|shout|scream|sob|sobb|gulp|snort"
    r"|breath|inhal|exhal|hum|humm|sing|smil|paus)(?:e|e?s|ing|ter)?|cr(?:ies|ying)|clear(?:s|ing)?[ _]throat"
    r"|applause|music|noise|silence|excited|sad|angry|happy|nervous|curious|sarcastic|surprised|calm|softly|uhm|shh"
)
# With no attribute and no slash, any other name is more likely a key or a placeholder: <Enter>, List<String>.
_KNOWN_NAME = Pattern(
    "sup|center|summary|td|th|thead|tbody|html|body|speak|spell|emphasis|prosody|voice|answer|response|" + _SOUND
)
# These may lie within a word.
_INLINE_NAME = Pattern("b|i|u|em|strong|sub|code|span|small|mark|del|ins|kbd|cite|q")
_ENCLOSING = Pattern(ENCLOSING)
_ATTRIBUTE = Pattern(r"""([\w\-]++)\s*+=\s*+(?|"([^"]*+)"|'([^']*+)'|\\?["“”]?([^\s"“”\\]*+))""")
_DURATION = r"(?<amount>\d{1,9}(?:\.\d{1,9})?|\.\d{1,9}) ?(?<unit>ms|s(?:ec(?:ond)?s?)?)?"
# Cartesia's tags, with the least that each may set.
_RATIOS = {"speed": 0.25, "volume": 0.0}
_RATIO = Pattern(r"[0-9]{1,9}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}")
_TIME = Pattern(_DURATION)
_OPENER = Pattern(r"[<\[&$\\\](~⁰¹²³⁴-⁹]|^[\-*_]")
# Bounded, as a closing tag's name is the user's.
_compiled = lru_cache(256)(Pattern)


class Markup:
    """Reads one turn's markup. `english` says whether symbols may be given English names."""

    def __init__(self, info: ModelInfo, *, english: bool) -> None:
        self._letters_only = info.letters_only
        self._english = english or info.letters_only
        self._in_ssml = False
        self._max_tag_chars = info.max_segment_chars // 2
        self._readers = _readers(info.tags)

    def find(self, text: str, start: int, end: int, *, growing: bool, opens_line: bool) -> tuple[Match | None, Meaning]:
        """The first markup that starts in a range. If `growing`, that may be a match which needs more text."""
        for opener in _OPENER.finditer(text, start, end):
            if opener[0] in "-*_" and not opens_line:
                continue
            at = opener.start()
            if opener[0] in "<[" and (mark := _REASONING.match(text, at, partial=growing)):
                if growing and mark.end() == len(text):
                    return mark, None
                # At the start of a line it opens a block, whatever word follows.
                if (opens_line and not at) or not _NAMES_TAG.match(text, at, partial=growing):
                    return mark, _block(mark["name"], is_certain=True)
            if opener[0] in "<[&$\\~" and text[at - 1 : at] == "`":  # it is being quoted
                continue
            for openers, pattern, reader in self._readers:
                if opener[0] in openers and (mark := pattern.match(text, at, partial=growing)):
                    if growing and mark.end() == len(text):
                        return mark, None
                    if (meaning := reader(self, mark)) is not None:
                        return mark, meaning
        return None, None

    def _own_tag(self, mark: Match) -> Meaning:
        return Token(written=mark[0], spoken=mark[0], is_tag=True) if len(mark[0]) <= self._max_tag_chars else None

    def _tag(self, mark: Match) -> Meaning:
        name = mark["name"].lower()
        if name == "break" and not mark["closes"]:
            attributes = _attributes(mark)
            time = _TIME.match(attributes.get("time", "").lower())
            strength_s = _STRENGTHS_S.get(attributes.get("strength", ""), _STRENGTHS_S["medium"])
            return _pause(mark, _seconds(time) if time else strength_s)
        if name in _RATIOS and (ratio := _RATIO.fullmatch(_attributes(mark).get("ratio", ""))):
            value = min(max(float(ratio[0]), _RATIOS[name]), 4)
            return Token(written=mark[0], speed=value) if name == "speed" else Token(written=mark[0], volume=value)
        if name in _BREAKS:
            return Token(written=mark[0], opens=_BREAKS[name])
        # In HTML <s> strikes words out. In SSML it holds a sentence.
        if name == "s":
            return Token(written=mark[0], opens=Break.SENTENCE if self._in_ssml else Break.NONE)
        if name == "speak":
            self._in_ssml = True
        if _ENCLOSING.fullmatch(name) and not (mark["closes"] or mark["empty"]):
            # Only an LLM gives these attributes, and a chat's front end puts its reasoning in <details type=…>.
            return _block(name, is_certain=bool(mark["attributes"]) and name in ("tool", "function", "details"))
        if _INLINE_NAME.fullmatch(name):
            return ""
        if name in ("td", "th") and mark["closes"]:
            return ", "
        return " " if mark["closes"] or mark["attributes"] or mark["empty"] or _KNOWN_NAME.fullmatch(name) else None

    def _span(self, mark: Match) -> Meaning:
        name, text, attributes = mark["name"].lower(), html.unescape(mark["text"]), _attributes(mark)
        kind = "characters" if name == "spell" else attributes.get("interpret-as", "")
        if kind in ("characters", "spell-out", "verbatim", "digits", "telephone"):
            text = name_characters(text, letters=self._letters_only, symbols=self._english and kind != "telephone")
        elif name == "sub" and "alias" not in attributes:  # HTML's subscript
            return text
        elif self._english:
            text = written_as(kind, text.strip(), attributes.get("format", ""))
        return f" {' '.join(attributes.get('alias', text).split())} "


Reader: TypeAlias = Callable[[Markup, Match], Meaning]


@cache
def _readers(tags: str) -> list[tuple[str, Pattern, Reader]]:
    """For each kind of markup: the characters that may open it, its pattern, and what it means."""
    # A Markdown link's label and a ticked task box are not tags, whatever the model's tags look like.
    own = rf"(?:{tags or '(?!)'})(?<!\[[xX]\])(?!(?<=\])\()"
    readers: list[tuple[str, str, Reader]] = [
        ("[", rf"(?i)\[(?:pause|break)[:= ] ?{_DURATION}\]", lambda _, mark: _pause(mark, _seconds(mark))),
        ("<[", own, Markup._own_tag),
        ("[", r"(?i)\[(?:(?:short|(long)) )?pause\](?!\()", lambda _, mark: _plain_pause(mark)),
        ("[", rf"(?i)\[(?:{_SOUND})(?: [a-z]+ly)?\](?!\()", lambda *_: " "),
        ("(", r"\((?:laugh|chuckle|giggle|sigh|gasp|cough)s\)", lambda *_: " "),
        # An embedded image may be megabytes long.
        ("]", r"\]\((?=data:|https?://[^\s)]{500})", lambda *_: Hidden(_compiled(r"\)|(?=\s)"), True)),
        ("<", r"(?i)<img\s[^<>]{0,500}?[\"']data:", lambda *_: Hidden(_compiled(">"), True)),
        (
            "[",
            r"^\[[^\[\]^\n]{1,100}+\]: <?(?:\w++://|data:|[./#]++\w)",
            lambda *_: Hidden(_compiled(r"(?=\n)"), True),
        ),
        ("~", r"(?<!~)~~(?![~\s])[^~\n]{1,200}+~~", lambda *_: " "),
        ("<", r"(?i)<(del|strike)>[^<]{0,200}+</\1>", lambda *_: " "),
        (
            "<⁰¹²³⁴⁵⁶⁷⁸⁹",
            rf"{_AFTER_STOP}(?:[⁰¹²³⁴-⁹]++|<sup>\d{{1,3}}</sup>)|<sup>\[\d{{1,3}}\]</sup>",
            lambda *_: "",
        ),
        ("<", r"<sup>([\-−]?\d{1,9})</sup>", lambda _, mark: mark[1].translate(_SUPERSCRIPTS)),
        ("<", r"<sup>(st|nd|rd|th)</sup>", lambda _, mark: mark[1]),
        ("]", LINK_TARGET, lambda *_: "]"),
        ("<", _NAMED_TAG, lambda _, mark: mark[1]),
        ("<", rf"(?i)<(?<name>spell|say-as|sub){_ATTRIBUTES}\s*+>(?<text>[^<]{{0,200}}+)</\1>", Markup._span),
        ("<", TAG, Markup._tag),
        ("<", "<!--", lambda *_: Hidden(_compiled("-->"), False)),
        ("<", r"(?i)<(?:\?xml|!doctype) [^<>]*+>", lambda *_: " "),
        ("<", PHONEMES, lambda _, mark: from_phonemes(mark[0])),
        ("&", r"&(?:#\d{1,7}|#[xX]\p{AHex}{1,6}|(\w{2,31}));", lambda _, mark: _entity(mark)),
        ("$\\", maths.FORMULA, lambda _, mark: maths.read(mark)),
        ("-*_", r"([\-*_])(?: ?\1){2,}+ *+(?![^\r\n])", lambda _, mark: Token(written=mark[0], opens=Break.SECTION)),
    ]
    return [(openers, Pattern(source), reader) for openers, source, reader in readers]


def _block(name: str, *, is_certain: bool) -> Hidden:
    return Hidden(_compiled(rf"(?i)[<\[]/{name.lower()}\s{{0,8}}[>\]]"), is_certain)


def _attributes(mark: Match) -> dict[str, str]:
    return {name.lower(): html.unescape(value) for name, value in _ATTRIBUTE.findall(mark["attributes"])}


def _seconds(time: Match) -> float:
    amount, unit = float(time["amount"]), time["unit"] or ""
    return amount / 1000 if unit.lower() == "ms" or (not unit and amount >= 100) else amount


def _pause(mark: Match, seconds: float) -> Token:
    return Token(written=mark[0], pause_s=seconds)


def _plain_pause(mark: Match) -> Token:
    return _pause(mark, _STRENGTHS_S["x-strong" if mark[1] else "medium"])


def _entity(mark: Match) -> str | None:
    if mark[1] and f"{mark[1]};" not in html.entities.html5:
        return None
    text = html.unescape(mark[0])
    return " " if text.isspace() else text
