"""Lets Home Assistant speak through streamtts. Add its Wyoming integration, with this host and port 10200.

    pip install wyoming
    python examples/wyoming_bridge.py

Wyoming has no keys, so whoever can reach the bridge can speak. It listens on loopback unless `--host` says otherwise.
"""

import argparse
import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event
from wyoming.info import Attribution, Describe, Info, TtsProgram, TtsVoice
from wyoming.server import AsyncEventHandler
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop, SynthesizeStopped, SynthesizeVoice

import streamtts_client

ABOUT: dict[str, Any] = {
    "attribution": Attribution("streamtts", ""),
    "installed": True,
    "description": None,
    "version": None,
}


class Bridge(AsyncEventHandler):
    """One connection from Home Assistant."""

    def __init__(self, flags: argparse.Namespace, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer)
        self._flags = flags
        self._tokens: asyncio.Queue[str | None] = asyncio.Queue()
        self._streaming: asyncio.Task[None] | None = None

    async def handle_event(self, event: Event) -> bool:
        if Describe.is_type(event.type):
            await self._describe()
        elif SynthesizeStart.is_type(event.type):
            self._tokens = asyncio.Queue()
            self._streaming = asyncio.create_task(self._speak(self._text(), SynthesizeStart.from_event(event).voice))
        elif SynthesizeChunk.is_type(event.type):
            self._tokens.put_nowait(SynthesizeChunk.from_event(event).text)
        elif SynthesizeStop.is_type(event.type) and self._streaming:
            self._tokens.put_nowait(None)
            await self._streaming
            self._streaming = None
            await self.write_event(SynthesizeStopped().event())
        elif Synthesize.is_type(event.type) and not self._streaming:  # within a stream it only repeats the text
            whole = Synthesize.from_event(event)
            await self._speak(whole.text, whole.voice)
        return True

    async def disconnect(self) -> None:
        if self._streaming:
            self._streaming.cancel()

    async def _describe(self) -> None:
        async with streamtts_client.connect(self._flags.url) as tts:
            voices = [TtsVoice(name=name, languages=self._flags.languages, **ABOUT) for name in tts.info.voices]
        program = TtsProgram(name="streamtts", voices=voices, supports_synthesize_streaming=True, **ABOUT)
        await self.write_event(Info(tts=[program]).event())

    async def _text(self) -> AsyncIterator[str]:
        while (token := await self._tokens.get()) is not None:
            yield token

    async def _speak(self, text: str | AsyncIterator[str], voice: SynthesizeVoice | None) -> None:
        name = (voice and voice.name) or "default"
        try:
            async with streamtts_client.connect(self._flags.url) as tts, tts.speak(text, voice=name) as turn:
                await self.write_event(AudioStart(turn.sample_rate, 2, 1).event())
                async for audio in turn:
                    await self.write_event(AudioChunk(turn.sample_rate, 2, 1, audio).event())
        except streamtts_client.TTSError as error:
            await self.write_event(Error(error.message, error.code).event())
        await self.write_event(AudioStop().event())


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="ws://127.0.0.1:8000", help="of streamtts")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=10200)
    parser.add_argument("--languages", nargs="+", default=["en"], help="that the model speaks")
    flags = parser.parse_args()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(ConnectionError):
            await Bridge(flags, reader, writer).run()

    server = await asyncio.start_server(serve, flags.host, flags.port)
    print("listening on", *server.sockets[0].getsockname()[:2], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
