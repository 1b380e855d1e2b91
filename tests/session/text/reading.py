"""Kinds of model, and what each is given for a text."""

from msgspec.structs import replace

from streamtts.link.speech import ModelInfo
from streamtts.session.options import TurnOptions
from streamtts.session.text.segmenter import Segmenter

PLAIN = ModelInfo(name="plain", sample_rate=24000, features=frozenset(), max_segment_chars=200)
LETTERS = replace(PLAIN, letters_only=True)
TAGGED = replace(
    PLAIN,
    tags=r"<\|(?:emotion|prosody|sfx):\w+\|>|\[[^\W\d][^\[\]]+\]",
    leading_tags=r"<\|(?:emotion:\w+|prosody:(?:speed|pitch)_\w+)\|>",
)
LARGE = replace(TAGGED, joins_short_sentences=True, opening_description=True)


def cut(pushes, info=PLAIN, live=False, **options):
    segmenter, pieces = Segmenter(info, TurnOptions(**options), live=live), []
    for text in pushes:
        segmenter.push(text)
        pieces += iter(segmenter.pop, None)
    segmenter.end()
    pieces += iter(segmenter.pop, None)
    assert not segmenter.pending
    return [piece for piece in pieces if piece.words or piece.spoken or piece.pause_s]


def spoken(text, info=PLAIN, **options):
    """What the model is given when `text` arrives a character at a time."""
    return [piece.shown for piece in cut(text, info, **options) if piece.spoken]


def ready(text, info=PLAIN, **options):
    """What can be spoken with no flush."""
    segmenter = Segmenter(info, TurnOptions(**options))
    segmenter.push(text)
    return drain(segmenter)


def drain(segmenter):
    return [piece.spoken for piece in iter(segmenter.pop, None) if piece.spoken]
