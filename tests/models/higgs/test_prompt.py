import re

import pytest

from streamtts.link.speech import VoicePrompt
from streamtts.models.prompt import AUDIO
from streamtts.session.text.segmenter import Segmenter
from tests.models.higgs import cases, tiny
from tests.models.prompts import frames_of, ids_of

ALLOWED = [token for token in tiny.SPECIALS if re.match(r"<\|(emotion|style|sfx|prosody):", token)]


@pytest.mark.parametrize("index", range(len(cases.PROMPTS)))
def test_prompts_equal_both_peers_token_for_token(higgs, recorded, index):
    text, transcript, count = cases.PROMPTS[index]
    prompt = higgs.lm.prompt(text, VoicePrompt(transcript, cases.codes(count)) if count else None, "")
    assert [-100 if token == AUDIO else token for token in ids_of(prompt)] == recorded[f"ids_{index}"].tolist()
    assert frames_of(prompt).tolist() == recorded[f"delayed_{index}"].tolist()


def test_only_inline_tags_become_special_tokens(higgs):
    tokenizer = tiny.tokenizer()
    names = {tokenizer.token_to_id(token): token for token in tiny.SPECIALS}
    text = "a".join(tiny.SPECIALS) + "<|<|audio|>|><|aud<|sfx:sigh|>io|>"
    ids = ids_of(higgs.lm.prompt(text, VoicePrompt(text, cases.codes(2)), ""))
    tags = [*ALLOWED, "<|sfx:sigh|>"]
    expected = ["<|tts|>", "<|ref_text|>", *tags, "<|ref_audio|>", "<|text|>", *tags, "<|audio|>"]
    assert [names[token] for token in ids if token in names] == expected
    spoken = ids[ids.index(tokenizer.token_to_id("<|text|>")) + 1 : -1]
    assert "".join(map(tokenizer.id_to_token, spoken)) == text


def test_sounds_and_pauses_are_the_tags_that_do_not_lead(higgs):
    leading = [token for token in tiny.SPECIALS if re.fullmatch(higgs.info.leading_tags, token)]
    assert leading == [tag for tag in ALLOWED if "sfx" not in tag and "pause" not in tag]
    assert not re.search(higgs.info.tags, "<|emotion:smug|> <|sfx:pause|>")


def test_the_cached_prefix_depends_on_the_voice_and_on_nothing_else(higgs):
    def key(text, transcript, frames):
        return higgs.lm.prompt(text, VoicePrompt(transcript, frames), "").prefix_key

    frames, other = cases.codes(4), cases.codes(4)
    other[-1, -1] ^= 1
    assert key("One.", "Hi.", frames) == key("Two.", "Hi.", frames)
    assert len({key("One.", "Hi.", frames), key("One.", "Ho.", frames), key("One.", "Hi.", other)}) == 3


def test_a_long_turn_repeats_leading_tags_and_no_others(higgs):
    segmenter = Segmenter(higgs.info)
    segmenter.push("<|emotion:awe|><|sfx:sigh|>Ahh. " + "The river runs a long way down to the sea. " * 20)
    segmenter.flush()
    first, *rest = (re.findall(higgs.info.tags, piece.spoken) for piece in iter(segmenter.pop, None))
    assert first == ["<|emotion:awe|>", "<|sfx:sigh|>"]
    assert rest and all(tags == ["<|emotion:awe|>"] for tags in rest)
