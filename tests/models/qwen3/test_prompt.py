import numpy as np
import pytest
import torch
from msgspec.structs import replace
from torch.testing import assert_close

from streamtts.link.speech import VoicePrompt
from tests.models.qwen3 import cases, drive, tiny


@pytest.mark.parametrize("name", cases.TURNS)
def test_a_prompt_equals_the_makers_from_wherever_the_cache_leaves_off(qwen, recorded, name):
    family = qwen(cases.TURNS[name].model)
    prompt = drive.prompt_for(family, cases.TURNS[name])
    for start in range(prompt.prefix + 1):
        assert_close(family.embed(prompt, start).numpy(), recorded[f"{name}.inputs"][start:], atol=2e-5, rtol=0)


def test_the_prefix_key_follows_all_that_comes_before_the_text(qwen):
    presets, base = qwen("1.7B-CustomVoice"), qwen("1.7B-Base")
    ryan, voice = presets.voices["ryan"], VoicePrompt("Words.", cases.codes(4), np.ones(48, "f4"))
    assert presets.prompt("One.", ryan, "Calm.").prefix_key == presets.prompt("Two.", ryan, "Calm.").prefix_key
    prompts = [
        presets.prompt("One.", ryan, "Calm."),
        presets.prompt("One.", ryan, "Loud."),
        presets.prompt("One.", presets.voices["aiden"], "Calm."),
        *(presets.prompt("One.", ryan, "Calm.", language) for language in ("en", "de")),
        *(
            base.prompt("One.", x, "")
            for x in (voice, replace(voice, text="Birds."), replace(voice, vector=-voice.vector))
        ),
    ]
    assert len({prompt.prefix_key for prompt in prompts}) == len(prompts)


def test_users_text_never_gives_a_special_token(qwen):
    family, text = qwen("1.7B-VoiceDesign"), "".join(tiny.SPECIALS)

    def specials(text):
        ids = family.prompt(text, VoicePrompt(text, cases.codes(2)), text).ids
        return [token for token in ids if token >= family.prompter.tokenizer.plain.get_vocab_size()]

    assert specials(text) == specials("plain")


def test_space_around_the_text_is_dropped_and_its_tokens_are_placed(qwen):
    family = qwen("1.7B-VoiceDesign")
    plain, spaced = family.prompt("Go to it.", None, "Calm."), family.prompt("\n Go to it.\n", None, "\nCalm. ")
    assert spaced.ids == plain.ids
    assert plain.ids[plain.text_start : -2] == family.prompter.tokenizer.encode("Go to it.")
    assert (plain.text_ends, spaced.text_ends) == ([1, 2, 5, 6, 7, 8, 9], [3, 4, 7, 8, 9, 10, 11])


@pytest.mark.parametrize(("language", "same"), [("pt_BR", "pt"), ("Portuguese", "pt"), ("nl", None), ("Auto", None)])
def test_a_language_is_a_tag_or_a_name_and_one_that_the_model_lacks_is_left_to_it(qwen, language, same):
    family = qwen("1.7B-CustomVoice")
    assert family.prompt("Oi.", None, "", language) == family.prompt("Oi.", None, "", same)


def test_a_model_with_presets_speaks_in_its_default_when_given_no_preset(qwen):
    """As in a turn with a description and no voice, which adopts its own first segment."""
    family = qwen("1.7B-CustomVoice")
    for reference in (None, family.voices["default"], VoicePrompt("Hello.", cases.codes(3))):
        assert family.prompt("Again.", reference, "Calm.") == family.prompt("Again.", family.voices["ryan"], "Calm.")


def test_a_designed_voice_carries_on_from_its_own_speech(qwen):
    """The adopted prompt is what the model would have seen, had it been given both texts and spoken the first."""
    family, frames = qwen("1.7B-VoiceDesign"), cases.codes(3)
    adopted = family.prompt("Again.", VoicePrompt("Hello.", frames), "Calm.")
    joined = family.embed(family.prompt("Hello.Again.", None, "Calm."), 0)
    assert_close(family.embed(adopted, 0), torch.cat([joined, family.embeddings.of_frames(torch.from_numpy(frames))]))
    assert adopted.lead_in is frames
