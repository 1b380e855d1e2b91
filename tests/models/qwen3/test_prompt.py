import numpy as np
import pytest
import torch
from msgspec.structs import replace
from torch.testing import assert_close

from streamtts.link.speech import VoicePrompt
from streamtts.models.prompt import NO_TEXT
from tests.models.prompts import embedded, ids_of
from tests.models.qwen3 import cases, drive, tiny


@pytest.mark.parametrize("name", cases.TURNS)
def test_a_prompt_equals_the_makers(qwen, recorded, name):
    family = qwen(cases.TURNS[name].model)
    inputs = embedded(family, drive.prompt_for(family, cases.TURNS[name]))
    assert_close(inputs.numpy(), recorded[f"{name}.inputs"], atol=2e-5, rtol=0)


def test_the_prefix_key_follows_all_that_comes_before_the_text(qwen):
    presets, base = qwen("1.7B-CustomVoice"), qwen("1.7B-Base")
    ryan, voice = presets.voices["ryan"], VoicePrompt("Words.", cases.codes(4), np.ones(48, "f4"))
    assert presets.lm.prompt("One.", ryan, "Calm.").prefix_key == presets.lm.prompt("Two.", ryan, "Calm.").prefix_key
    prompts = [
        presets.lm.prompt("One.", ryan, "Calm."),
        presets.lm.prompt("One.", ryan, "Loud."),
        presets.lm.prompt("One.", presets.voices["aiden"], "Calm."),
        *(presets.lm.prompt("One.", ryan, "Calm.", language) for language in ("en", "de")),
        *(
            base.lm.prompt("One.", x, "")
            for x in (voice, replace(voice, text="Birds."), replace(voice, vector=-voice.vector))
        ),
    ]
    assert len({prompt.prefix_key for prompt in prompts}) == len(prompts)


def test_users_text_never_gives_a_special_token(qwen):
    family, text = qwen("1.7B-VoiceDesign"), "".join(tiny.SPECIALS)

    def specials(text):
        ids = ids_of(family.lm.prompt(text, VoicePrompt(text, cases.codes(2)), text))
        return [token for token in ids if token >= family.lm.prompter.tokenizer.plain.get_vocab_size()]

    assert specials(text) == specials("plain")


def test_space_around_the_text_is_dropped_and_its_tokens_are_placed(qwen):
    family = qwen("1.7B-VoiceDesign")
    plain, spaced = family.lm.prompt("Go to it.", None, "Calm."), family.lm.prompt("\n Go to it.\n", None, "\nCalm. ")
    assert ids_of(spaced) == ids_of(plain)
    assert ids_of(plain)[plain.text_start : -2] == family.lm.prompter.tokenizer.encode("Go to it.")
    assert (plain.text_ends, spaced.text_ends) == ([1, 2, 5, 6, 7, 8, 9], [3, 4, 7, 8, 9, 10, 11])


@pytest.mark.parametrize(("language", "same"), [("pt_BR", "pt"), ("Portuguese", "pt"), ("nl", None), ("Auto", None)])
def test_a_language_is_a_tag_or_a_name_and_one_that_the_model_lacks_is_left_to_it(qwen, language, same):
    family = qwen("1.7B-CustomVoice")
    assert np.array_equal(*(family.lm.prompt("Oi.", None, "", tag).tokens for tag in (language, same)))


def test_a_model_with_presets_speaks_in_its_default_when_given_no_preset(qwen):
    """As in a turn with a description and no voice, which adopts its own first segment."""
    family = qwen("1.7B-CustomVoice")
    for reference in (None, family.voices["default"], VoicePrompt("Hello.", cases.codes(3))):
        voices = (reference, family.voices["ryan"])
        assert np.array_equal(*(family.lm.prompt("Again.", voice, "Calm.").tokens for voice in voices))


def test_a_designed_voice_carries_on_from_its_own_speech(qwen):
    """The adopted prompt is what the model would have seen, had it been given both texts and spoken the first."""
    family, frames = qwen("1.7B-VoiceDesign"), cases.codes(3)
    adopted = family.lm.prompt("Again.", VoicePrompt("Hello.", frames), "Calm.")
    joined = embedded(family, family.lm.prompt("Hello.Again.", None, "Calm."))
    fed_back = family.lm.embeddings.of_frames(torch.from_numpy(frames)) + family.lm.embeddings.of_text(
        torch.tensor(NO_TEXT)
    )
    assert_close(embedded(family, adopted), torch.cat([joined, fed_back]))
    assert adopted.lead_in is frames
