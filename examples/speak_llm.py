"""Speaks an LLM's reply while it is still being written. Tokens come in on stdin and 24 kHz PCM goes out:

ollama run llama3.2 "Tell me a short story." | python examples/speak_llm.py | ffplay -f s16le -ar 24000 -autoexit -

The server's URL is an optional argument. Any async iterable of strings can stand in for `tokens()`.
"""

import asyncio
import codecs
import os
import sys
from collections.abc import AsyncIterator

import streamtts_client


async def tokens() -> AsyncIterator[str]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")  # A read may end inside a character.
    while data := await asyncio.to_thread(os.read, sys.stdin.fileno(), 4096):
        yield decoder.decode(data)


async def main(url: str = "ws://127.0.0.1:8000") -> None:
    async with streamtts_client.connect(url) as tts, tts.speak(tokens(), sample_rate=24_000) as turn:
        async for audio in turn:
            await asyncio.to_thread(sys.stdout.buffer.write, audio)
            await asyncio.to_thread(sys.stdout.buffer.flush)
    print(*(word.text for word in turn.words), file=sys.stderr)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
