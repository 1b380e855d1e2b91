"""The speaking half of a phone call: 8 kHz mu-law in 20 ms frames, a barge-in, and what the caller heard.

    python examples/phone_call.py > call.ulaw

The caller here cuts in after two seconds. In a real call, `send_frame` writes to RTP or to a media stream, and your
voice detector sets `caller_speaks`. The server's URL is an optional argument.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable

import streamtts_client

FRAME_S, FRAME_BYTES, SILENCE = 0.02, 160, b"\xff"
REPLY = "Thank you for calling. Your order has left our warehouse, and it should reach you before noon on Friday."


async def frames(turn: streamtts_client.Turn) -> AsyncIterator[bytes]:
    audio = bytearray()
    async for chunk in turn:
        audio += chunk
        while len(audio) >= FRAME_BYTES:
            yield bytes(audio[:FRAME_BYTES])
            del audio[:FRAME_BYTES]
    if audio:
        yield bytes(audio).ljust(FRAME_BYTES, SILENCE)


async def reply(
    tts: streamtts_client.Client, text: str, send_frame: Callable[[bytes], object], caller_speaks: asyncio.Event
) -> str:
    """Returns the words that the caller heard, which is what the agent should remember having said."""
    clock, sent_s, due_s = asyncio.get_running_loop().time, 0.0, 0.0
    # `paced` keeps the server only a little ahead, so a barge-in wastes little. Leaving the block cancels the turn.
    async with tts.speak(text, sample_rate=8000, encoding="mulaw", paced=True) as turn:
        async for frame in frames(turn):
            # A phone line cannot take a frame back, so each is sent only when it is due.
            await asyncio.sleep(due_s - clock())
            if caller_speaks.is_set():
                break
            send_frame(frame)
            sent_s, due_s = sent_s + FRAME_S, max(due_s, clock() - FRAME_S) + FRAME_S
    return " ".join(word.text for word in turn.words if word.start < sent_s)


async def main(url: str = "ws://127.0.0.1:8000") -> None:
    caller_speaks, sent = asyncio.Event(), 0

    def send_frame(frame: bytes) -> None:
        nonlocal sent
        sys.stdout.buffer.write(frame)
        if (sent := sent + 1) * FRAME_S >= 2:
            caller_speaks.set()

    async with streamtts_client.connect(url) as tts:
        print("The caller heard:", await reply(tts, REPLY, send_frame, caller_speaks), file=sys.stderr)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
