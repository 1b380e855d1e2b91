"""HTML as the paragraphs that a reader sees. Markdown, Word and subtitles are read by way of it."""

import html
import re
import warnings

from bs4 import BeautifulSoup, Tag
from bs4.element import NavigableString, PageElement

from streamtts.documents.document import Paragraph
from streamtts.session.text.hidden import REASONING

_UNSEEN = re.compile(
    "title|script|style|template|noscript|nav|svg|canvas|iframe|object|audio|video|select|datalist|textarea|rt|rp"
    rf"|annotation(?:-xml)?|del|s|strike|{REASONING}"
)
_ASIDE = re.compile(r"noteref|pagebreak|backlink|headerlink|footnote-(?:back)?ref|endnote-ref")
_INVISIBLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden")
_BLOCK = re.compile(
    "p|div|h[1-6]|hr|pre|blockquote|[oud]l|table|caption|section|article|aside|header|footer|main|figure|figcaption"
    "|address|details|summary|fieldset|center|body"
)
_LINE = ("br", "li", "tr", "dt", "dd")
# What a turn would take for markup. Only a model's own tags, such as <|emotion:awe|>, are left to it.
_MARKUP = re.compile(r"<(?=[A-Za-z/!?])|&(?=#?\w+;)|~(?=~)|\[(?=/?THINK\])")
_SPEECH_TAG = re.compile(r"(</?(?:break|spell|say-as|sub)\b[^<>]*>)")
_SPACE = re.compile(r"\s+")


class Page:
    def __init__(self, markup: str | bytes, *, reads_images: bool = False, has_typed_tags: bool = False) -> None:
        """With `has_typed_tags`, a pause or spelling tag counts although it is only text, as it must be in Word."""
        with warnings.catch_warnings(action="ignore"):  # that it looks like XML, or like a file's name
            soup = BeautifulSoup(markup, "html.parser")
        self.title = " ".join(soup.title.get_text().split()) if soup.title else ""
        self.paragraphs: list[Paragraph] = []
        self._reads_images, self._has_typed_tags = reads_images, has_typed_tags
        self._parts: list[str] = []
        self._level = self._open_pres = 0
        self._numbers: list[int | None] = []  # for each open list, that of its next item
        self._marker = ""  # of an item whose text has yet to come
        # Not by recursion: a page that never closes its paragraphs is thousands deep.
        stack: list[tuple[PageElement, bool]] = [(soup, False)]
        while stack:
            node, is_leaving = stack.pop()
            if type(node) is NavigableString:  # its subclasses are comments and the like
                self._add(self._literal(node if self._open_pres else _SPACE.sub(" ", node)))
            elif isinstance(node, Tag) and is_leaving:
                self._leave(node)
            elif isinstance(node, Tag) and _is_seen(node) and self._enter(node):
                stack += [(node, True), *((child, False) for child in reversed(node.contents))]
        self._end_paragraph()

    def _enter(self, tag: Tag) -> bool:
        """Returns whether its contents are still to be read."""
        name = tag.name
        if name in ("spell", "say-as") or "alias" in tag.attrs or (name == "sup" and tag.get_text().isdigit()):
            self._add(f"{_opening(tag)}{html.escape(tag.get_text(), quote=False)}</{name}>")
            return False
        if _BLOCK.fullmatch(name):
            self._end_paragraph()
            self._level = int(name[1]) if name[1:].isdigit() else 0
        elif name in _LINE:
            self._parts.append(" " if self._level else "\n")
        match name:
            case "break":
                self._add(_opening(tag))
            case "hr":
                self.paragraphs += [Paragraph("* * *")] if self.paragraphs else []
            case "img" if self._reads_images:
                self._add(self._literal(str(tag.get("alt", ""))))
            case "pre":
                self._open_pres += 1
            case "ol" | "ul":
                start = str(tag.get("start", ""))
                self._numbers.append(None if name == "ul" else int(start) if start.isdecimal() else 1)
            case "li" if self._numbers and (number := self._numbers[-1]) is not None:
                self._marker, self._numbers[-1] = f"{number}. ", number + 1
            case "li" | "tr":
                self._marker = "- "  # it is silent, and tells a line in lower case from a wrapped one
            case "td" | "th" if not self._marker:
                self._parts.append(", ")
        return True

    def _leave(self, tag: Tag) -> None:
        if _BLOCK.fullmatch(tag.name):
            self._end_paragraph()
        self._open_pres -= tag.name == "pre"
        if tag.name in ("li", "tr"):
            self._marker = ""
        if tag.name in ("ol", "ul"):
            self._numbers.pop()

    def _add(self, text: str) -> None:
        if text.strip():
            text, self._marker = self._marker + text, ""
        self._parts.append(text)

    def _literal(self, text: str) -> str:
        parts = _SPEECH_TAG.split(text) if self._has_typed_tags else [text]
        parts[::2] = [_MARKUP.sub(lambda found: f"&#{ord(found[0])};", part) for part in parts[::2]]
        return "".join(parts)

    def _end_paragraph(self) -> None:
        lines = (" ".join(line.split()) for line in "".join(self._parts).split("\n"))
        if text := "\n".join(filter(None, lines)):
            self.paragraphs.append(Paragraph(text, self._level))
        self._parts, self._level = [], 0


def _is_seen(tag: Tag) -> bool:
    roles = " ".join(str(tag.get(name, "")) for name in ("epub:type", "role", "class", "id"))
    is_footnote_mark = tag.name == "sup" and tag.a is not None
    is_backlink = str(tag.get("href", "")).startswith(("#footnote-ref", "#endnote-ref"))
    is_hidden = "hidden" in tag.attrs or _INVISIBLE.search(str(tag.get("style", "")))
    is_aside = tag.name in ("a", "span", "sup") and _ASIDE.search(roles)
    return not (_UNSEEN.fullmatch(tag.name) or is_hidden or is_aside or is_footnote_mark or is_backlink)


def _opening(tag: Tag) -> str:
    attributes = "".join(f' {name}="{html.escape(str(value))}"' for name, value in tag.attrs.items())
    return f"<{tag.name}{'' if tag.name == 'sup' else attributes}>"
