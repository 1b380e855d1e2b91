"""Text that is said a character at a time."""

from streamtts.session.text.english.numbers import digits
from streamtts.session.text.patterns import Pattern

_LETTER_NAMES = (
    "ay bee see dee ee eff jee aitch eye jay kay ell em en oh pee cue ar ess tee you vee double-you ex why zee"
)
_LETTERS = dict(zip("abcdefghijklmnopqrstuvwxyz", _LETTER_NAMES.split()))
MARKS = {
    ".": "dot", "-": "dash", "_": "underscore", ":": "colon", "?": "question mark", "~": "tilde", "@": "at",
    "/": "slash", "+": "plus", "*": "star", "#": "hash", "!": "exclamation mark", "&": "and", "%": "percent",
    "$": "dollar", "=": "equals",
}  # fmt: skip
_SOUNDS = str.maketrans(
    dict(zip("æɑɐɒɔəɚɜɝɛɪɨʊʌɹɾɫɡjxç", "a ah u o aw u er er er e i i oo u r t l g y kh h".split()))  # noqa: SIM905
    | {"i": "ee", "u": "oo", "ʃ": "sh", "ʒ": "zh", "θ": "th", "ð": "th", "ŋ": "ng", "ʤ": "j", "ʧ": "ch"}
)
_DIPHTHONGS = {"aɪ": "y", "eɪ": "ay", "oʊ": "oh", "aʊ": "ow", "ɔɪ": "oy", "dʒ": "j", "tʃ": "ch"}
_GRAPHEME = Pattern(r"\X")
_GROUP = Pattern(r"[^\s,]++")
_NOT_LETTER = Pattern(r"[^a-z]")


def name_letters(text: str) -> str:
    """Names the letters and digits of ASCII text, and leaves the rest out."""
    return " ".join(_LETTERS.get(each) or digits(each) for each in text.lower() if each.isalnum())


def name_characters(text: str, *, letters: bool, symbols: bool) -> str:
    """Sets characters apart, with a comma for each space. `letters` and `symbols` say which get English names."""

    def name(character: str) -> str:
        if character.isalnum() or len(character) > 1:
            return name_letters(character) if letters and character.isascii() else character.upper()
        return MARKS.get(character, character) if symbols else character if character == "+" else ","

    said = ", ".join(" ".join(map(name, _GRAPHEME.findall(group))) for group in _GROUP.findall(text))
    return ", ".join(filter(None, map(str.strip, said.split(","))))


def from_phonemes(mark: str) -> str:
    """A rough spelling of <<k|æ|t>>, which stands in place of its word."""
    sounds = (_DIPHTHONGS.get(sound.strip("ˈˌ")) or sound.translate(_SOUNDS) for sound in mark.strip("<>").split("|"))
    return _NOT_LETTER.sub("", "".join(sounds))
