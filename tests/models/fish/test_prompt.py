import numpy as np
import pytest
import torch

from streamtts.link.speech import VoicePrompt
from streamtts.models.family import AUDIO
from streamtts.session.text.segmenter import Segmenter
from tests.models.fish import cases

STRUCTURAL = ["<|im_start|>", "<|im_end|>", "<|voice|>", "<|semantic:7|>", "<|audio_start|>", "<|endoftext|>"]


@pytest.mark.parametrize("name", cases.TURNS)
def test_prompt_equals_the_reference_token_for_token(fish, recorded, name):
    text, transcript = cases.TURNS[name]
    prompt = fish.prompt(text, transcript and VoicePrompt(transcript, cases.codes(6)), "")
    ids, frames = (codes := prompt.codes(0, 10))[:, 0], codes[:, 1:]
    ids = np.where(ids == AUDIO, frames[:, 0] + fish.tokenizer.special("<|semantic:0|>"), ids)
    assert ids.tolist() == recorded[f"{name}.prompt"].tolist()


@pytest.mark.parametrize("token", STRUCTURAL)
def test_structural_tokens_in_text_and_transcript_stay_text(fish, token):
    def ids(text):
        return fish.prompt(text, VoicePrompt(text, cases.codes(2)), "").ids

    special, typed = fish.tokenizer.special(token), ids(f"Hi {token} [{token}]")
    assert typed.count(special) == ids("Hi").count(special)
    assert fish.tokenizer.plain.decode([i for i in typed if i != AUDIO]).count(f"Hi {token} [{token}]") == 2


def test_the_prefix_covers_the_voice_and_none_of_the_text(fish):
    voice, other = (VoicePrompt("Words.", cases.codes(4, seed)) for seed in (0, 1))
    one, two = fish.prompt("One.", voice, ""), fish.prompt("Two.", voice, "")
    assert one.prefix_key == two.prefix_key != fish.prompt("One.", other, "").prefix_key
    assert one.ids[one.prefix] != two.ids[two.prefix]


def test_embedding_may_start_anywhere(fish):
    prompt = fish.prompt("One.", VoicePrompt("Words.", cases.codes(4)), "")
    whole = fish.embed(prompt, 0)
    for start in range(len(prompt.ids)):
        assert torch.equal(fish.embed(prompt, start), whole[start:])


def test_tags_reach_the_model_whole_and_the_speaker_carries_on(fish):
    first = "<|speaker:1|>[low voice. slowly] Say <|phoneme_start|>T AH0<|phoneme_end|> to them [笑]."
    segmenter = Segmenter(fish.info)
    for text in (first, " Then see [the page](https://example.com)."):
        segmenter.push(text)
        segmenter.flush()
    assert [piece.spoken for piece in iter(segmenter.pop, None)] == [first, "<|speaker:1|>Then see the page."]
