"""The SDK against a scripted server."""

import asyncio
import math
import socket

import pytest

import streamtts_client as sdk
from tests.clients.scripted import scripted


async def test_half_a_sample_is_carried_into_the_next_chunk():
    audio = bytes(range(250)) * 8

    async def script(peer):
        id = await peer.start()
        await peer.audio(id, audio[:1001])
        await peer.audio(id, audio[1001:])
        await peer.done(id)

    async with scripted(script) as url, sdk.connect(url) as tts, tts.speak("Hi.") as turn:
        chunks = [chunk async for chunk in turn]
    assert [len(chunk) for chunk in chunks] == [1000, 1000]
    assert b"".join(chunks) == audio


@pytest.mark.parametrize("how", ["leave", "cancel"])
async def test_a_cancelled_turn_gives_up_its_queued_audio_and_the_next_is_unharmed(how):
    async def script(peer):
        first, second = await peer.start(), await peer.start()
        for _ in range(3):
            await peer.audio(first, b"AA")
        await peer.audio(second, b"B1")
        assert (await peer.until("cancel"))[-1]["id"] == first
        await peer.audio(first, b"AA")
        await peer.done(first, "cancelled")
        await peer.audio(second, b"B2")
        await peer.done(second)

    async with scripted(script) as url, sdk.connect(url) as tts:
        first = await tts.speak("One.").__aenter__()
        async with tts.speak("Two.") as second:
            assert await anext(aiter(second)) == b"B1"  # So the first turn's three chunks are queued.
            assert await anext(aiter(first)) == b"AA"
            await (first.__aexit__(None, None, None) if how == "leave" else first.cancel())
            assert await second.read() == b"B2"
        assert await first.read() == b""
        assert first.done.reason == "cancelled"


@pytest.mark.parametrize("code", [1000, 1001, None])
async def test_a_lost_connection_is_an_error_after_the_audio_that_arrived(code):
    heard = asyncio.Event()

    async def script(peer):
        await peer.audio(await peer.start(), b"AA")
        await heard.wait()
        await peer.socket.close(code) if code else peer.socket.transport.abort()

    async with scripted(script) as url, sdk.connect(url) as tts:
        with pytest.raises(sdk.ConnectionLostError):
            async with tts.speak("Hi.") as turn:
                async for _ in turn:
                    heard.set()
        assert heard.is_set()
        with pytest.raises(sdk.ConnectionLostError):
            async with tts.speak("Again."):
                pass


async def test_a_failed_turn_leaves_the_file_as_it_was(tmp_path):
    async def script(peer):
        id = await peer.start()
        await peer.audio(id, b"AA")
        await peer.send("error", id=id, code="internal", message="the engine failed")

    path = tmp_path / "out.wav"
    path.write_bytes(b"earlier")
    async with scripted(script) as url, sdk.connect(url) as tts, tts.speak("Hi.") as turn:
        with pytest.raises(sdk.SynthesisError, match="the engine failed"):
            await turn.save(path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"out.wav": b"earlier"}


@pytest.mark.parametrize("with_id", [True, False])
async def test_a_refused_message_fails_and_cancels_its_turn(with_id):
    cancelled = asyncio.Event()

    async def script(peer):
        id = await peer.start()
        await peer.send("rejected", code="invalid_request", message="no", **({"id": id} if with_id else {}))
        await peer.until("cancel")
        cancelled.set()

    async with scripted(script) as url, sdk.connect(url) as tts, tts.speak("Hi.") as turn:
        with pytest.raises(sdk.InvalidRequestError):
            await turn.read()
        await cancelled.wait()


async def test_long_text_arrives_whole_within_the_message_limit():
    text = 'plain \x01\x02"好🎉\n' * 2000 + "\x01" * 2000
    received = []

    async def script(peer):
        id = await peer.start()
        received.extend(await peer.until("end"))
        await peer.done(id)

    async with scripted(script, max_message_bytes=1024) as url, sdk.connect(url) as tts:
        with pytest.raises(sdk.InvalidRequestError, match="message_bytes"):
            async with tts.speak("Hi.", reference=sdk.Reference(bytes(1024))):
                pass
        async with tts.speak(text) as turn:
            await turn.read()
    assert "".join(message["text"] for message in received[:-1]) == text


async def test_a_failing_text_source_cancels_the_turn_and_reaches_the_reader():
    cancelled = asyncio.Event()

    async def script(peer):
        assert [message["type"] for message in await peer.until("cancel")] == ["start", "text", "cancel"]
        cancelled.set()

    async def tokens():
        yield "Hello"
        raise LookupError("the LLM failed")

    async with scripted(script) as url, sdk.connect(url) as tts, tts.speak(tokens()) as turn:
        with pytest.raises(LookupError):
            await turn.read()
        await cancelled.wait()


async def test_cancelling_the_reading_task_cancels_the_turn_and_its_text_source():
    waiting, source_closed, cancelled = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def script(peer):
        await peer.until("cancel")
        cancelled.set()

    async def tokens():
        try:
            yield "Hello"
            waiting.set()
            await asyncio.Future()
        finally:
            source_closed.set()

    async def speak(tts):
        async with tts.speak(tokens()) as turn:
            await turn.read()

    async with scripted(script) as url, sdk.connect(url) as tts:
        task = asyncio.create_task(speak(tts))
        await waiting.wait()
        task.cancel()
        await asyncio.wait([task])
        assert source_closed.is_set()
        await cancelled.wait()


async def test_a_newer_servers_reasons_and_error_codes_end_only_their_own_turn():
    async def script(peer):
        await peer.send("error", id=await peer.start(), code="gpu_busy", message="later")
        await peer.done(await peer.start(), reason="filtered")

    async with scripted(script) as url, sdk.connect(url) as tts:
        with pytest.raises(sdk.TTSError) as failure:
            async with tts.speak("Hi.") as turn:
                await turn.read()
        assert (failure.type, failure.value.code) == (sdk.TTSError, "gpu_busy")
        async with tts.speak("Half an emoji \ud83d") as turn:
            await turn.read()
    assert turn.done.reason == "filtered"


async def test_unknown_types_and_fields_are_ignored_but_a_malformed_message_is_an_error():
    async def script(peer):
        id = await peer.start()
        await peer.send("visemes", id=id)
        await peer.send("words", id=id, words=[{"text": "Hi", "start": 0, "end": 1, "stress": 2}], extra=1)
        await peer.send("done", id=id)

    async with scripted(script) as url, sdk.connect(url) as tts, tts.speak("Hi.") as turn:
        with pytest.raises(sdk.ConnectionLostError, match="malformed"):
            await turn.read()
    assert turn.words == [sdk.Word("Hi", 0, 1)]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", math.nan),
        ("temperature", 2.1),
        ("top_p", 0),
        ("top_k", -1),
        ("speed", math.inf),
        ("seed", 2**63),
        ("sample_rate", "24000"),
        ("encoding", "mp3"),
    ],
)
async def test_a_bad_option_is_refused_by_name(name, value):
    async with scripted(lambda peer: peer.until("start")) as url, sdk.connect(url) as tts:
        with pytest.raises(sdk.InvalidRequestError, match=name):
            tts.speak("Hi.", **{name: value})


async def test_a_server_that_is_not_listening_is_a_connection_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(sdk.ConnectionLostError, match="cannot connect"):
            async with sdk.connect(url):
                pass
        with pytest.raises(sdk.ConnectionLostError):
            await sdk.Voices(url).list()
