"""The SDK against a real server."""

import asyncio
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

import streamtts_client as sdk
from streamtts.bench.wer import packed_word_error
from streamtts_client.messages import Flushed
from tests.fake import fake_server
from tests.serving import eventually, serving

EXAMPLE = Path(__file__).parents[2] / "examples" / "speak_llm.py"


async def test_turns_at_once_on_one_socket_each_get_their_own_speech(server, tmp_path):
    texts = ["Please close the window before you leave.", "There is a letter for you on the kitchen table."]

    async def tokens(text):
        for offset in range(0, len(text), 3):
            yield text[offset : offset + 3]

    async def save(tts, text, path):
        async with tts.speak(text, seed=1, sample_rate=16_000) as turn:
            await turn.save(path)
        with wave.open(str(path)) as file:
            assert file.getnframes() / file.getframerate() == pytest.approx(turn.done.audio_seconds, abs=1e-3)
            return " ".join(word.text for word in turn.words), np.frombuffer(file.readframes(-1), "<i2")

    async with sdk.connect(server.url) as tts:
        turns = await asyncio.gather(save(tts, texts[0], tmp_path / "a"), save(tts, tokens(texts[1]), tmp_path / "b"))
    words, clips = zip(*turns)
    assert list(words) == texts
    assert packed_word_error(texts, clips, 16_000) < 0.15


async def test_flush_speaks_what_is_buffered_and_leaves_the_turn_open(server):
    async with sdk.connect(server.ws_url) as tts, tts.speak(logprobs=True) as turn:
        await turn.send("One moment")
        await turn.flush()
        async for event in turn.events():
            if isinstance(event, Flushed):
                break
        assert [word.text for word in turn.words] == ["One", "moment"]
        await turn.send(" please.")
        await turn.end()
        assert await turn.read()
    assert turn.done.reason == "stop"
    assert np.shape(turn.codes) == np.shape(turn.logprobs) == (len(turn.codes), 8)


async def test_leaving_early_cancels_and_the_socket_carries_on(server):
    async with sdk.connect(server.url) as tts:
        async with tts.speak("This goes on for a very long time. " * 50) as first:
            async for _ in first:
                if first.words:  # the first chunk may end before the first word begins
                    break
        async with tts.speak("Yes.") as second:
            assert await second.read()
    assert (first.done.reason, second.done.reason) == ("cancelled", "stop")
    assert 0 < len(first.words) < 8


async def test_refusals_are_typed(server):
    async with sdk.connect(server.url) as tts:
        for options, code in [({"voice": "nobody"}, "unknown_voice"), ({"description": "Calm."}, "unsupported")]:
            with pytest.raises(sdk.InvalidRequestError) as caught:
                async with tts.speak("Hi.", **options) as turn:
                    await turn.read()
            assert caught.value.code == code
        with pytest.raises(sdk.InvalidRequestError, match="cannot clone"):
            await tts.voices.add("desk", bytes(2**20))


async def test_a_key_comes_from_the_caller_or_the_environment(monkeypatch):
    with serving(api_keys=["open sesame"]) as server:
        for key in (None, "wrong"):
            with pytest.raises(sdk.AuthenticationError):
                async with sdk.connect(server.url, api_key=key):
                    pass
            with pytest.raises(sdk.AuthenticationError):
                await sdk.Voices(server.url, api_key=key).list()
        assert sdk.Voice("slow", built_in=True) in await sdk.Voices(server.url, api_key="open sesame").list()
        monkeypatch.setenv("STREAMTTS_API_KEY", "open sesame")
        async with sdk.connect(server.url) as tts:
            assert await tts.voices.list() == [sdk.Voice(name, built_in=True) for name in tts.info.voices]


def test_the_example_speaks_before_its_input_ends(server):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, EXAMPLE, server.ws_url], **pipes, bufsize=0) as example:
        example.stdin.write(b"Once upon a time there was a fox. It ")
        assert example.stdout.read(2)
        _, words = example.communicate(b"lived alone.")
    assert example.returncode == 0
    assert words == b"Once upon a time there was a fox. It lived alone.\n"


async def test_save_opens_no_file_while_its_turn_is_waiting(tmp_path):
    with fake_server() as server:
        async with sdk.connect(server.ws_url) as tts, tts.speak("Hello.") as turn:
            with server.model.gate():
                saving = asyncio.create_task(turn.save(tmp_path / "a.wav"))
                await eventually(lambda: server.model.requests)
                assert not list(tmp_path.iterdir())
            await saving
    assert (tmp_path / "a.wav").stat().st_size > 1000
