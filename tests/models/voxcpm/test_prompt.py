import numpy as np
import pytest

from streamtts.link.speech import VoicePrompt
from streamtts.models.prompt import AUDIO
from tests.models.prompts import ids_of
from tests.models.voxcpm.cases import CASES
from tests.models.voxcpm.driver import RECORDED, assert_matches, prompt_for
from tests.models.voxcpm.tiny import STRUCTURAL

GENERATED = np.random.RandomState(0).standard_normal((3, 4, 64)).astype(np.float32)


@pytest.mark.parametrize("name", CASES)
def test_prompts_and_encoded_clips_equal_the_makers(voxcpm, name):
    prompt = prompt_for(voxcpm, CASES[name])
    assert ids_of(prompt) == RECORDED[f"{name}.ids"].tolist()
    assert_matches(GENERATED[:0] if prompt.vectors is None else prompt.vectors, f"{name}.prompt_patches")


def test_the_cap_is_the_makers_until_it_would_crowd_out_the_prompt(voxcpm):
    assert [voxcpm.max_frames(CASES[name].text) for name in ("plain", "chinese")] == RECORDED["caps"].tolist()
    longest = "𝄞" * voxcpm.info.max_segment_chars
    assert voxcpm.max_frames(longest) == voxcpm.lm.context // 2


def test_a_voices_transcript_is_cached_with_its_clip(voxcpm):
    texts = (" One.", "Another text.")
    one, other = (voxcpm.lm.prompt(text, VoicePrompt("A transcript.", GENERATED), "") for text in texts)
    bare = voxcpm.lm.prompt("One.", VoicePrompt("", GENERATED), "")
    assert ids_of(one)[: one.prefix] == ids_of(bare)[: bare.prefix] + voxcpm.lm.prompter.tokenize("A transcript.")
    assert one.prefix_key == other.prefix_key


def test_the_layouts_that_do_not_carry_on_from_a_clip_share_its_prefix(voxcpm):
    prompts = [prompt_for(voxcpm, case._replace(text=name)) for name, case in CASES.items() if case.has_clip]
    prompts = [prompt for prompt in prompts if prompt.lead_in is None]
    assert len(prompts) > 1
    assert {tuple(ids_of(prompt)[: prompt.prefix]) for prompt in prompts} == {(103, AUDIO, AUDIO, AUDIO, 104)}
    assert len({prompt.prefix_key for prompt in prompts}) == 1
    assert voxcpm.lm.prompt("clone", VoicePrompt("", GENERATED), "").prefix_key != prompts[0].prefix_key


@pytest.mark.parametrize("layout", ["styled_clone", "transcribed_clone"])
def test_generated_speech_is_a_voice_in_the_makers_layouts(voxcpm, layout):
    case = CASES[layout]
    prompt = voxcpm.lm.prompt(case.text, VoicePrompt(case.transcript, GENERATED), case.description)
    assert ids_of(prompt) == RECORDED[f"{layout}.ids"].tolist()
    np.testing.assert_array_equal(prompt.vectors, np.concatenate([GENERATED] * (1 if case.description else 2)))


@pytest.mark.parametrize("token", ["<s>", "</s>", "<unk>", *STRUCTURAL.values()])
def test_structural_tokens_stay_text(voxcpm, token):
    for description in (token, ""):
        ids = ids_of(voxcpm.lm.prompt(f"a{token} b", VoicePrompt(token, GENERATED), description))
        assert [i for i in ids if 0 <= i <= 104] == [103, 104, 101]
        assert "".join(spelling(voxcpm, ids)).count(token) == 2


@pytest.mark.parametrize(
    ("text", "transcript", "description", "expected"),
    [
        (" Hi\n there ", "", " ", "Hi there"),
        ("(Aside) hi", "", "", "Aside hi"),
        ("（Aside）hi", "", "", "Aside hi"),
        ("Hi (there)", "", "", "Hi (there)"),
        ("(Aside) hi", "", "low) loud (", "(low loud)Aside hi"),
        ("hi", "(Aside) yes.", "", "Aside yes.hi"),
        ("two", "one", "", "one two"),
        ("世界", "你好", "", "你好世界"),
    ],
)
def test_only_a_description_opens_with_a_bracket_and_words_never_fuse(voxcpm, text, transcript, description, expected):
    ids = ids_of(voxcpm.lm.prompt(text, VoicePrompt(transcript, GENERATED), description))
    assert "".join(spelling(voxcpm, ids)) == "▁" + expected.replace(" ", "▁")


def spelling(voxcpm, ids):
    return [voxcpm.lm.prompter.tokenizer.plain.id_to_token(i) for i in ids if i > 104]


def test_the_default_voice_has_no_transcript(voxcpm):
    adopted = voxcpm.cloner.adopt(VoicePrompt("Hello.", GENERATED), None)
    assert adopted.text == "" and adopted.frames is GENERATED
