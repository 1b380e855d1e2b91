"""The synchronous client."""

import asyncio
import ssl
import subprocess
import sys
import threading
import wave
from concurrent.futures import ThreadPoolExecutor

import pytest

import streamtts_client as sdk
from streamtts_client import sync
from streamtts_client.messages import Flushed
from tests.clients.scripted import scripted


def test_it_comes_with_the_package():
    subprocess.run([sys.executable, "-c", "import streamtts_client; streamtts_client.sync.connect"], check=True)


def test_threads_share_a_client_and_each_turn_takes_its_own_kind_of_text(server, tmp_path):
    def say(text, name):
        with tts.speak(text, sample_rate=8000) as turn:
            turn.save(tmp_path / name)
        with wave.open(str(tmp_path / name)) as file:
            assert file.getnframes() / 8000 == pytest.approx(turn.done.audio_seconds, abs=1e-3)
        return [word.text for word in turn.words]

    with sync.connect(server.url) as tts, ThreadPoolExecutor() as pool:
        assert list(pool.map(say, ["Come in.", iter(["Sit do", "wn."])], "ab")) == [["Come", "in."], ["Sit", "down."]]
        assert [voice.name for voice in tts.voices.list()] == tts.info.voices
        with pytest.raises(sdk.InvalidRequestError, match="built-in"):
            tts.voices.delete("slow")
    with pytest.raises(sdk.ConnectionLostError):
        tts.voices.list()


def test_a_turn_is_fed_by_hand_and_cancelled_from_another_thread(server):
    with sync.connect(server.url) as tts, tts.speak() as turn:
        turn.send("Wait")
        turn.flush()
        assert any(isinstance(event, Flushed) for event in turn.events())
        threading.Timer(0.05, turn.cancel).start()
        assert turn.read() == b""


def test_audio_comes_while_the_text_source_blocks_and_leaving_does_not_wait_for_it(server):
    release = threading.Event()

    def tokens():
        yield "Here is the first sentence. And "
        release.wait()

    with sync.connect(server.url) as tts, tts.speak(tokens()) as turn:
        assert next(iter(turn))
    release.set()
    assert "streamtts-client" not in [thread.name for thread in threading.enumerate()]


def test_a_script_ends_while_a_suspended_generator_holds_the_connection(server):
    script = f"""
from streamtts_client.sync import connect
def audio():
    with connect({server.url!r}) as tts, tts.speak("Come in.") as turn:
        yield from turn
chunks = audio()
next(chunks)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120, check=True).stderr == b""


async def test_a_failing_source_is_raised_to_the_reader_even_inside_an_event_loop(server):
    def tokens():
        yield "Well"
        raise KeyError("the LLM failed")

    with sync.connect(server.url) as tts, pytest.raises(KeyError), tts.speak(tokens()) as turn:
        turn.read()


async def test_options_cross_tls_to_a_server_that_is_trusted(tmp_path):
    pem = tmp_path / "server.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    command = [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    options = {"volume": 0.5, "language": "en-GB", "pronunciations": {"SQL": "sequel"}, "spell_out": True}
    starts = []

    async def script(peer):
        starts.append((await peer.until("end"))[0])
        await peer.audio(1, b"AA")
        await peer.done(1)

    def speak(**trust):
        with sync.connect(url.replace("ws", "wss"), **trust) as tts, tts.speak("SQL", **options) as turn:
            return turn.read(), tts.voices.list()

    def answer(connection, request):
        return connection.respond(200, '{"voices": []}') if request.path.endswith("voices") else None

    async with scripted(script, ssl=context, process_request=answer) as url:
        with pytest.raises(sdk.ConnectionLostError, match="certificate"):
            await asyncio.to_thread(speak)
        assert await asyncio.to_thread(speak, ssl=ssl.create_default_context(cafile=pem)) == (b"AA", [])
    assert starts[0].items() >= options.items()
