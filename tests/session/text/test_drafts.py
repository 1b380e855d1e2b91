"""A sentence that is spoken while it is still arriving."""

import random

import pytest
from msgspec.structs import replace

from streamtts.link.speech import text_weight
from streamtts.models.tokenizer import BPE_FILES, TextTokenizer
from streamtts.session.options import TurnOptions
from streamtts.session.text.segmenter import Segmenter
from tests.models.qwen3.tiny import write_tokenizer
from tests.session.text.reading import LARGE, PLAIN, cut
from tests.session.text.test_segmenter import FRAGMENTS, OTHER_SCRIPTS, PRONUNCIATIONS

WORDS = [" the", " to", " voice", " New", " York", " key", " 12", "'s", "好", "的", "，", " and"]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    write_tokenizer(folder := tmp_path_factory.mktemp("tokenizer"))
    return TextTokenizer.from_bpe(*(folder / name for name in BPE_FILES))


def drafts_of(text, info=PLAIN, **options):
    segmenter, drafts = Segmenter(info, TurnOptions(**options)), []
    for character in text:
        segmenter.push(character)
        list(iter(segmenter.pop, None))
        if (draft := segmenter.draft()) and draft.spoken.strip() not in drafts:
            drafts.append(draft.spoken.strip())
    return drafts


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("info", [PLAIN, LARGE], ids=["plain", "large"])
def test_however_the_text_is_split_the_tokens_fed_are_those_of_the_whole_segment(tokenizer, info, live):
    checked = 0
    for seed in range(300):
        rng = random.Random(seed)
        fragments = rng.choices(FRAGMENTS + OTHER_SCRIPTS + WORDS * rng.choice([3, 40]), k=rng.randint(1, 150))
        text, options = "<think></think>" + "".join(fragments), {"pronunciations": rng.choice([{}, PRONUNCIATIONS])}
        edges = sorted(rng.choices(range(len(text)), k=len(text) // 4))
        segmenter, pieces, drafts = Segmenter(info, TurnOptions(**options), live=live), [], []
        for start, end in [*zip([0, *edges], [*edges, None]), (None, None)]:
            segmenter.end() if start is None else segmenter.push(text[start:end])
            for piece in iter(segmenter.pop, None):
                pieces += [piece] if piece.words or piece.spoken or piece.pause_s else []
                assert piece.spoken or not (drafts and (piece.words or piece.pause_s)), seed
                while piece.spoken and drafts:
                    draft, checked = drafts.pop(), checked + 1
                    fed = tokenizer.settled(draft.spoken).ids
                    assert fed == tokenizer.encode(piece.spoken)[: len(fed)], (seed, draft.spoken, piece.spoken)
                    assert piece.spoken.startswith(draft.spoken.rstrip()), (seed, draft.spoken, piece.spoken)
                    assert [x.text for x in draft.words] == [x.text for x in piece.words][: len(draft.words)], seed
                    assert (draft.pause_s, draft.description) == (piece.pause_s, piece.description), seed
                    assert text_weight(piece.spoken) <= info.max_segment_chars, seed
            if start is not None and rng.random() < 0.7 and (draft := segmenter.draft()):
                drafts.append(draft)
        assert not drafts
        if live:
            assert pieces == cut([text], info, live=True, **options), seed
    assert checked > 3000


@pytest.mark.parametrize(
    ("text", "drafts"),
    [
        ("Well, it is late", ["Well,", "Well, it", "Well, it is"]),
        ("See [the big docs](https://example.com) now ", ["See", "See the big", "See the big docs now"]),
        ("It is <think>not so</think> **very** late ", ["It", "It is", "It is very late"]),
        ("In New York now ", ["In", "In noo yawk", "In noo yawk now"]),
        ("Lanes [citation needed] here ", ["Lanes", "Lanes here"]),
    ],
)
def test_a_draft_holds_back_markup_and_a_phrase_that_may_have_a_pronunciation(text, drafts):
    assert drafts_of(text, pronunciations=PRONUNCIATIONS) == drafts


def test_text_that_is_spelled_out_has_no_drafts():
    assert drafts_of("It is five ", spell_out=True) == drafts_of("It is five ", replace(PLAIN, letters_only=True)) == []


def test_a_live_sentence_goes_past_its_first_comma_and_ends_at_a_late_one():
    clause = "when you get to the station in the town, "
    assert [piece.spoken for piece in cut([clause * 4], live=True)] == [(clause * 3).strip(), clause.strip()]
