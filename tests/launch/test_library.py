"""`streamtts.open`: the SDK's interface on a model in this process."""

import asyncio
import io
import subprocess
import sys
import threading
import wave

import numpy as np
import pytest

import streamtts
import streamtts_client as sdk
from streamtts.config import ConfigError, load_config
from streamtts.device.pipeline import Pipeline
from streamtts.launch.library import narrator
from streamtts.link.calls import Job
from streamtts.link.speech import Audio, Ending
from streamtts.models.nano.family import Nano
from tests.models.higgs.tiny import write_checkpoint

BOOK = "".join(f"This is the sentence that comes in place {n}.\n\n" for n in range(12))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Config keys for a model that clones."""
    folder = tmp_path_factory.mktemp("local")
    return {"model": write_checkpoint(folder / "model"), "voice_dir": folder / "voices"}


def clip(hertz):
    with io.BytesIO() as data:
        with wave.open(data, "wb") as file:
            file.setparams((1, 2, 24_000, 0, "NONE", ""))
            file.writeframes((12_000 * np.sin(2 * np.pi * hertz * np.arange(24_000) / 24_000)).astype("<i2"))
        return data.getvalue()


async def say(tts, text, **options):
    async with tts.speak(text, **options) as turn:
        return turn, await turn.read()


def test_importing_the_package_loads_nothing_else():
    check = "import sys, streamtts; streamtts.open; assert not {'torch', 'numpy', 'asyncio'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


async def test_it_speaks_and_refuses_as_a_server_does(server, tmp_path):
    async def outcomes(tts):
        turn, audio = await say(tts, "Come in.", seed=1, voice="slow", sample_rate=8000, logprobs=True)
        results = [tts.info.voices, await tts.voices.list(), turn.codes, len(audio), [word.text for word in turn.words]]
        both = {"voice": "slow", "reference": sdk.Reference(b"")}
        for call in [say(tts, "Hi.", voice="nobody"), say(tts, "Hi.", **both), tts.voices.delete("slow")]:
            with pytest.raises(sdk.InvalidRequestError) as caught:
                await call
            results.append(caught.value.code)
        return results

    async with streamtts.open(voice_dir=tmp_path, limits={"text_chars": 5}) as local, sdk.connect(server.url) as remote:
        assert await outcomes(local) == await outcomes(remote)


async def test_a_thousand_gathered_turns_queue_and_all_finish(tmp_path, monkeypatch):
    def speak(pipeline, request):  # A thousand real segments would take a minute.
        def deliver():
            job.deliver(Audio(np.full(240, 0.1, np.float32)))
            job.deliver(Ending("stop", 0, np.zeros((1, 8))))

        job = Job(asyncio.get_running_loop().call_later(0.002, deliver).cancel)
        return job

    async with streamtts.open(voice_dir=tmp_path, timeouts={"queue_s": 0.001}) as tts:
        monkeypatch.setattr(Pipeline, "speak", speak)
        spoken = await asyncio.gather(*(say(tts, "Hi.") for _ in range(1000)))
    assert all(audio and turn.done for turn, audio in spoken)


async def test_gathered_clones_queue_too(tiny, monkeypatch):
    async with streamtts.open(**tiny, limits={"turns": 2}) as tts:
        monkeypatch.setattr(Nano, "max_frames", lambda *_: 1)
        adds = [tts.voices.add(f"v{n}", clip(200 + n)) for n in range(20)]
        turns = [say(tts, "Hi.", reference=sdk.Reference(clip(300 + n))) for n in range(20)]
        await asyncio.gather(*adds, *turns)
        assert sdk.Voice("v9", built_in=False) in await tts.voices.list()
        assert (await say(tts, "Hi.", voice="v9"))[1]


async def test_leaving_cancels_a_turn_and_closing_fails_the_rest(tiny):
    threads = set(threading.enumerate())
    async with streamtts.open(**tiny) as tts:
        async with tts.speak(BOOK * 50) as left:
            await anext(aiter(left))
        unfinished = await tts.speak().__aenter__()
    assert left.done.reason == "cancelled"
    for reading in (unfinished.read(), say(tts, "Hi.")):
        with pytest.raises(sdk.TTSError, match="shut"):
            await reading
    assert not {thread for thread in threading.enumerate() if thread.daemon} - threads


async def test_a_misspelt_key_is_named():
    with pytest.raises(ConfigError, match="devise"):
        await streamtts.open(devise="cpu").__aenter__()


async def test_a_narrator_keeps_a_few_segments_open_and_says_what_a_plain_turn_does(tiny, monkeypatch):
    def speak(pipeline, request, speak=Pipeline.speak):
        started.append(request.index)
        return speak(pipeline, request, max_frames=3)

    async def narrate(opening):
        async with opening as tts:
            with monkeypatch.context() as patch:
                patch.setattr(Pipeline, "speak", speak)
                async with tts.speak(BOOK, seed=1, logprobs=True) as turn:
                    leads = [started[-1] - turn.segments[-1] async for _ in turn if turn.segments]
        return max(leads), turn.codes, turn.segments, turn.words

    started = []
    config = load_config(None, {key: str(path) for key, path in tiny.items()} | {"engine.max_batch": 2})
    (_, *expected), (lead, *said) = await narrate(streamtts.open(**tiny)), await narrate(narrator(config))
    assert 3 <= lead < 8
    assert said == expected
    assert [word.text for word in said[-1]] == BOOK.split()
