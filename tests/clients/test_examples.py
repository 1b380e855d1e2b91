"""The examples, run as their docstrings say."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from wyoming.client import AsyncTcpClient
from wyoming.info import Describe, Info
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop, SynthesizeVoice

from tests.fake import RATE, SECONDS_PER_CHAR, fake_server
from tests.serving import PATIENCE_S, eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def fake():
    with fake_server() as server:
        server.release_clock()
        yield server


async def test_a_phone_call_stops_at_the_barge_in_and_knows_what_was_heard(fake):
    command = [sys.executable, EXAMPLES / "phone_call.py", fake.ws_url]
    result = await asyncio.to_thread(subprocess.run, command, capture_output=True, timeout=PATIENCE_S, check=True)
    assert len(result.stdout) == 100 * 160
    assert result.stderr == b"The caller heard: Thank you for calling. Your order\n"
    await eventually(fake.is_idle)


async def test_the_wyoming_bridge_describes_speaks_whole_and_streamed_text_and_passes_errors_on(fake):
    async def answers(*events, until):
        for event in events:
            await client.write_event(event.event())
        heard = [await client.read_event()]
        while heard[-1].type != until:
            heard.append(await client.read_event())
        return heard

    command = [sys.executable, EXAMPLES / "wyoming_bridge.py", "--url", fake.ws_url, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as bridge:
        try:
            host, port = bridge.stdout.readline().split()[-2:]
            assert host == "127.0.0.1"
            async with AsyncTcpClient(host, int(port)) as client:
                (program,) = Info.from_event((await answers(Describe(), until="info"))[0]).tts
                assert [voice.name for voice in program.voices] == list(fake.model.voices)
                whole = await answers(Synthesize("Hello there."), until="audio-stop")
                stream = SynthesizeStart(), SynthesizeChunk("Hello th"), SynthesizeChunk("ere.")
                streamed = await answers(
                    *stream, Synthesize("Hello there."), SynthesizeStop(), until="synthesize-stopped"
                )
                refused = await answers(Synthesize("Hi.", SynthesizeVoice("nobody")), until="audio-stop")
        finally:
            bridge.kill()
    for events in (whole, streamed):
        assert events[0].data["rate"] == RATE
        assert sum(len(event.payload or b"") for event in events) == 2 * round(12 * SECONDS_PER_CHAR * RATE)
    assert refused[-2].data["code"] == "unknown_voice"
