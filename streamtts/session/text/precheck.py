"""Refuses a whole text that the model cannot read, before any of it is spoken."""

from collections.abc import Mapping

from streamtts.link.speech import ModelInfo
from streamtts.session.text.english.alphabet import MAX_NAMED_CHARS, refusal
from streamtts.session.text.hidden import ENCLOSING, REASONING, drop_unopened_reasoning
from streamtts.session.text.markup import LINK_TARGET, PHONEMES
from streamtts.session.text.patterns import Pattern

_OTHER_SCRIPT = r"[\p{L}--\p{Latin}\p{Greek}\p{Common}]\p{Block=IPA_Extensions}"
# Each of these is passed over in one step, even if it is never closed, which keeps the search linear.
_UNSAID = (
    rf"(?is:<({REASONING}|{ENCLOSING})\b.*?(?:</\1\s*>|\Z)|\[THINK\].*?(?:\[/THINK\]|\Z)|<!--.*?(?:-->|\Z)"
    rf"|<(?:sub |del>|strike>)[^<]*+|<[a-z][^<>]*+>)|~~[^~\n]*+~~|{PHONEMES}|{LINK_TARGET}|【\d[^【】]*+】"
)
_FOREIGN = Pattern(rf"(?V1)(?:{_UNSAID})(*SKIP)(*FAIL)|[{_OTHER_SCRIPT}]|\p{{Greek}}{{2}}")
_WORD_START, _WORD_END = Pattern(r"(?r)\w*+"), Pattern(r"\w*+")


def check_text(text: str, info: ModelInfo, pronunciations: Mapping[str, str]) -> None:
    """Raises at once for most of what `check_spelled` would refuse later, and is quick on a text of any length."""
    if not info.letters_only or text.isascii():
        return
    # A word that has a pronunciation may be in any script.
    text, written = drop_unopened_reasoning(text), "".join(pronunciations)
    spared = {ord(letter): "x" for letter in {*written, *written.upper()} if not letter.isascii()}
    if found := _FOREIGN.search(text.translate(spared) if spared else text):
        at = found.start()
        before = _WORD_START.match(text, max(at - MAX_NAMED_CHARS // 2, 0), at)[0]
        raise refusal(before + _WORD_END.match(text, at, at + MAX_NAMED_CHARS)[0])
