import numpy as np
import pytest

from streamtts.link.speech import VoicePrompt
from streamtts.models.prompt import AUDIO
from streamtts.session.text.segmenter import Segmenter
from tests.models.fish import cases
from tests.models.prompts import ids_of

STRUCTURAL = ["<|im_start|>", "<|im_end|>", "<|voice|>", "<|semantic:7|>", "<|audio_start|>", "<|endoftext|>"]


@pytest.mark.parametrize("name", cases.TURNS)
def test_prompt_equals_the_reference_token_for_token(fish, recorded, name):
    text, transcript = cases.TURNS[name]
    prompt = fish.lm.prompt(text, transcript and VoicePrompt(transcript, cases.codes(6)), "")
    ids, frames = prompt.tokens[:, 0], prompt.tokens[:, 1:]
    ids = np.where(ids == AUDIO, frames[:, 0] + fish.lm.tokenizer.special("<|semantic:0|>"), ids)
    assert ids.tolist() == recorded[f"{name}.prompt"].tolist()


@pytest.mark.parametrize("token", STRUCTURAL)
def test_structural_tokens_in_text_and_transcript_stay_text(fish, token):
    def ids(text):
        return ids_of(fish.lm.prompt(text, VoicePrompt(text, cases.codes(2)), ""))

    special, typed = fish.lm.tokenizer.special(token), ids(f"Hi {token} [{token}]")
    assert typed.count(special) == ids("Hi").count(special)
    assert fish.lm.tokenizer.plain.decode([i for i in typed if i != AUDIO]).count(f"Hi {token} [{token}]") == 2


def test_the_prefix_covers_the_voice_and_none_of_the_text(fish):
    voice, other = (VoicePrompt("Words.", cases.codes(4, seed)) for seed in (0, 1))
    one, two = fish.lm.prompt("One.", voice, ""), fish.lm.prompt("Two.", voice, "")
    assert one.prefix_key == two.prefix_key != fish.lm.prompt("One.", other, "").prefix_key
    assert ids_of(one)[one.prefix] != ids_of(two)[two.prefix]


def test_tags_reach_the_model_whole_and_the_speaker_carries_on(fish):
    first = "<|speaker:1|>[low voice. slowly] Say <|phoneme_start|>T AH0<|phoneme_end|> to them [笑]."
    segmenter = Segmenter(fish.info)
    for text in (first, " Then see [the page](https://example.com)."):
        segmenter.push(text)
        segmenter.flush()
    assert [piece.spoken for piece in iter(segmenter.pop, None)] == [first, "<|speaker:1|>Then see the page."]
