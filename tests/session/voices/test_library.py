import asyncio
import threading

import numpy as np
import pytest

from streamtts.config import Config
from streamtts.device import host as device_module
from streamtts.device.host import Device
from streamtts.launch.local import local_link
from streamtts.link.errors import SpeechError
from streamtts.link.speech import ModelInfo, Stats, VoicePrompt
from streamtts.parent.host import Parent
from streamtts.session.voices import library as library_module
from streamtts.session.voices.library import VoiceLibrary
from tests.recordings import hum, pitch_hz, record

LOW, HIGH = record(hum(120)), record(hum(260))
UUID = "f786b574-daa5-4673-aa0c-cbe3e8534c02"


class PitchModel:
    """A pipeline that encodes a clip as its pitch, so a reference shows whose clip it came from."""

    frames_per_second, placement, commit = 25, "", ""

    def __init__(self, features=("reference",), rate=16000, **info):
        self.info = ModelInfo(
            name="pitch",
            sample_rate=24000,
            features=frozenset(features),
            max_segment_chars=99,
            reference_sample_rate=rate,
            **info,
        )
        self.voices = {"default": VoicePrompt("built in", np.array([1])), "slow": VoicePrompt("", np.array([2]))}
        self.encoded = 0
        self.ready = asyncio.Event()
        self.ready.set()

    def stats(self):
        return Stats()

    def check(self, request):
        pass

    async def encode(self, samples, text):
        self.encoded += 1
        await self.ready.wait()
        return VoicePrompt(text, np.array([pitch_hz(samples, self.info.reference_sample_rate), len(samples)]))


@pytest.fixture
def open_library(tmp_path):
    """Libraries that are given one model are fronts of one device."""
    devices = {}

    def opener(model=None, **aliases):
        model = model or PitchModel()
        device = devices.setdefault(model, Device(model, 4))
        link = local_link(Parent(Config(), [device.description]), device)
        return VoiceLibrary(link, tmp_path, aliases, max_voices=9, max_reference_s=10)

    return opener


async def speaker(library, name):
    return (await library.resolve(name)).frames[0]


async def refusal(call):
    with pytest.raises(SpeechError) as caught:
        await call
    return caught.value


async def test_a_replaced_or_deleted_voice_takes_effect_at_once_for_all_who_share_the_directory(open_library):
    here, there = open_library(), open_library(nova="desk")
    for audio, text, hz in [(LOW, "One.", 120), (HIGH, "One.", 260), (HIGH, "Two.", 260), (LOW, "One.", 120)]:
        await here.add("desk", audio, text)
        for library, name in [(here, "desk"), (there, "desk"), (there, "nova")]:
            reference = await library.resolve(name)
            assert (reference.frames[0], reference.text) == (hz, text)
    assert await there.names() == ["default", "slow", "desk"]
    await here.delete("desk")
    assert (await refusal(there.resolve("desk"))).code == "unknown_voice"


async def test_a_voice_outlives_a_change_of_model(open_library):
    await open_library().add("desk", LOW, "One.")
    assert list((await open_library(PitchModel(rate=44100)).resolve("desk")).frames) == [
        120,
        pytest.approx(1.5 * 44100, rel=0.05),
    ]


async def test_a_clip_is_encoded_once_however_it_arrives(open_library):
    library = open_library(model := PitchModel())
    fronts = library, open_library(model)
    await asyncio.gather(*(fronts[i % 2].encode(LOW, f"Take {i}.") for i in range(8)))
    await library.add("desk", LOW, " One.\n")
    await library.resolve("desk")
    assert model.encoded == 1


async def test_the_cache_drops_the_least_recently_used_encoding(open_library, monkeypatch):
    monkeypatch.setattr(device_module, "CACHED_ENCODINGS", 2)
    library = open_library(model := PitchModel())
    counts = []
    for hz in (120, 200, 120, 260, 120, 200):
        await library.encode(record(hum(hz)), "")
        counts.append(model.encoded)
    assert counts == [1, 2, 2, 3, 3, 4]


async def test_a_slow_encoding_holds_up_no_known_voice_and_its_cancellation_harms_nobody(open_library):
    library = open_library(model := PitchModel())
    await library.add("desk", LOW, "")
    model.ready.clear()
    callers = [asyncio.create_task(library.encode(HIGH, ""))]
    while model.encoded < 2:
        await asyncio.sleep(0.01)
    callers.append(asyncio.create_task(library.encode(HIGH, "")))
    assert await speaker(library, "desk") == 120
    callers[0].cancel()
    model.ready.set()
    assert (await callers[1]).frames[0] == 260


async def test_uploads_past_the_queue_are_refused_at_once(open_library, monkeypatch):
    monkeypatch.setattr(library_module, "MAX_UPLOADS", 2)
    library = open_library()
    *admitted, refused = await asyncio.gather(*(library.add(name, LOW, "") for name in "abc"), return_exceptions=True)
    assert ([encoded.seconds for encoded in admitted], refused.code) == ([pytest.approx(1.5)] * 2, "overloaded")
    await library.add("c", LOW, "")


async def test_clips_are_decoded_off_the_event_loop(open_library, monkeypatch):
    threads, read_clip = [], library_module.read_clip
    monkeypatch.setattr(
        library_module, "read_clip", lambda *a, **k: threads.append(threading.get_ident()) or read_clip(*a, **k)
    )
    await open_library().encode(LOW, "")
    assert len(threads) == 1 and threads != [threading.get_ident()]


@pytest.mark.parametrize("name", ["alloy", "ash", "verse", UUID, "hpp4J3VqNfWAUOO0d1Us", "af_bella"])
async def test_a_stock_voice_is_the_default_until_it_is_aliased_or_stored(open_library, name):
    assert await speaker(open_library(), name) == 1
    assert await speaker(open_library(default="slow"), name) == 2
    await open_library().add(name, LOW, "")
    assert await speaker(open_library(), name) == 120
    assert await speaker(open_library(**{name: "slow"}), name) == 2
    assert await speaker(open_library(PitchModel(features=())), name) == 1


@pytest.mark.parametrize("name", ["nobody", "", "../desk", "alloy2", "x" * 20, "my_voice", UUID[:-1], "x" * 9999, "\0"])
async def test_any_other_name_is_unknown_and_is_not_quoted(open_library, name):
    error = await refusal(open_library().resolve(name))
    assert error.code == "unknown_voice"
    assert error.message == "`voice` is neither a stored voice nor a built-in one (default, slow)"


async def test_an_alias_of_nothing_is_reported_not_replaced_by_the_default(open_library):
    assert "alias of 'gone'" in (await refusal(open_library(alloy="gone").resolve("alloy"))).message
    assert "alias of 'alloy'" in (await refusal(open_library(default="alloy").resolve("ash"))).message


async def test_a_name_that_could_never_be_heard_is_refused(open_library):
    library = open_library(nova="slow")
    for call in (library.add("slow", LOW, ""), library.add("nova", LOW, ""), library.delete("default")):
        assert (await refusal(call)).code == "invalid_request"


async def test_a_refused_upload_leaves_the_stored_voice(open_library):
    library = open_library(PitchModel(needs_transcript=True))
    await library.add("desk", LOW, "One.")
    for audio, text, cause in [
        (HIGH, " \n", "transcript"),
        (HIGH, "a" * 4097, "limit of 4096"),
        (b"junk", "Two.", "not readable"),
        (record(hum(seconds=11)), "Two.", "limit of 10 s"),
    ]:
        assert cause in (await refusal(library.add("desk", audio, text))).message
    assert await speaker(library, "desk") == 120


async def test_a_model_that_cannot_clone_says_so(open_library):
    await open_library().add("desk", LOW, "")
    library = open_library(PitchModel(features=()))
    assert await library.names() == ["default", "slow"]
    for call in (library.encode(LOW, ""), library.add("hall", LOW, ""), library.resolve("desk")):
        error = await refusal(call)
        assert (error.code, error.message) == ("unsupported", "the model 'pitch' cannot clone voices")
