"""Each way of giving a voice, through a real server."""

import base64
import shutil
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from torch.testing import assert_close

from streamtts.device.startup import default_voice
from streamtts.session.waiting import Pace
from tests.models.qwen3 import cases
from tests.server.wire import PATIENT, connect, hide_slow_steps
from tests.serving import serving

FRAME = 1920
FORMAT_1 = Path(__file__).parents[2] / "session" / "voices" / "format-1"


@pytest.fixture(scope="module")
def server_of(folder_of, tmp_path_factory):
    voices = shutil.copytree(FORMAT_1, tmp_path_factory.mktemp("qwen3") / "voices")
    keys = {"voice_dir": voices, "timeouts": PATIENT, "fronts": 0, "trim_silence": False, "word_times": "estimated"}
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr(default_voice, "TAKES", 0)  # a random model has no good take to give
        yield cache(
            lambda name, live_text="auto": stack.enter_context(
                serving(model=folder_of(name), live_text=live_text, **keys)
            )
        )


def float_wav(samples):
    header = np.array([16, 0x10003, 24000, 96000, 0x200004], "<u4").tobytes()
    body = b"WAVEfmt " + header + b"data" + samples.nbytes.to_bytes(4, "little") + samples.tobytes()
    return b"RIFF" + len(body).to_bytes(4, "little") + body


@pytest.mark.parametrize(
    "name",
    [
        "instructed",
        "dialect_abroad",
        "designed",
        "by_vector",
        "in_context",
        "live_by_vector",
        "live_in_context",
        "live_in_context_long",
    ],
)
async def test_a_turns_audio_equals_the_makers(server_of, recorded, name):
    turn = cases.TURNS[name]
    options = {"voice": turn.preset or "default", "description": turn.description, "language": turn.language[0]}
    if turn.model.endswith("Base"):
        options["reference"] = {
            "audio": base64.b64encode(float_wav(cases.voice_clip())).decode(),
            "text": turn.transcript,
        }
    async with connect(server_of(turn.model, *["always"] * turn.is_live)) as wire:
        # The second finds the voice's prefix cached, and its codec state.
        for heard in [await wire.speak(turn.text, temperature=0, **options) for _ in range(2)]:
            samples = heard.samples[: cases.MAX_FRAMES * FRAME : cases.SAMPLE_STRIDE] / 32768
            assert_close(samples, recorded[f"{name}.samples"].astype(float), atol=1e-4, rtol=0)


async def test_a_sentence_that_starts_on_its_first_word_sounds_as_it_does_when_sent_whole(server_of, monkeypatch):
    monkeypatch.setattr(Pace, "outruns", lambda *_: True)
    first, *rest = ["user", "to", "the", "voice", "to", "the", "12."]
    hide_slow_steps(server := server_of("1.7B-CustomVoice", "always"), monkeypatch)
    async with connect(server) as wire:
        whole, turn = await wire.speak(" ".join([first, *rest])), await wire.start(f"{first} ", end=False)
        await wire.until("audio", turn)
        for word in rest:
            await wire.send("text", turn, text=f"{word} ")
            await wire.sync()
        await wire.send("end", turn)
        await wire.finish(turn)
    assert turn.outcome == whole.outcome
    assert_close(turn.samples, whole.samples, atol=2, rtol=0)


async def test_a_voice_stored_in_format_1_is_cloned(server_of):
    async with connect(server_of("1.7B-Base")) as wire:
        stored, default = await wire.speak("Hi.", voice="desk"), await wire.speak("Hi.")
    assert {stored.outcome, default.outcome} <= {"stop", "length"}
    assert stored.audio != default.audio


async def test_a_runaway_is_cut_off_and_reported(server_of, monkeypatch):
    monkeypatch.setattr("streamtts.models.qwen3.lm.MIN_FRAMES", 10_000)
    async with connect(server_of("0.6B-CustomVoice")) as wire:
        heard = await wire.speak("Hi.")
    assert (heard.outcome, len(heard.samples) // FRAME) == ("length", int((3 + 0.16 * 3) * 12.5))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("0.6B-CustomVoice", {"description": "Calm."}),
        ("0.6B-CustomVoice", {"voice": "desk"}),
        ("1.7B-Base", {"description": "Calm."}),
    ],
)
async def test_what_a_checkpoint_cannot_do_is_refused(server_of, model, options):
    async with connect(server_of(model)) as wire:
        assert (await wire.speak("Hi.", **options)).outcome == "unsupported"
