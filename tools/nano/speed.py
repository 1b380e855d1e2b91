"""Times a running server of nano against speak.py, on the same CPU and sentences, taking turns.

python speed.py [URL]
"""

import asyncio
import statistics
import sys
import time

from speak import Nano

import streamtts_client
from streamtts.bench.sentences import SENTENCES

# Lets the last runner's threads go to sleep.
PAUSE_S = 0.2


async def main(url: str = "ws://127.0.0.1:8000") -> None:
    nano, plain, served, first_audio_s = Nano(), [], [], []
    nano.waveform(nano.codes("Warm up."))
    async with streamtts_client.connect(url) as tts:
        for seed, text in enumerate(SENTENCES[:32]):
            began_s = time.monotonic()
            samples = len(nano.waveform(nano.codes(text, temperature=0.5)))
            plain.append((time.monotonic() - began_s, samples))
            await asyncio.sleep(PAUSE_S)
            began_s = time.monotonic()
            async with tts.speak(text, seed=seed) as turn:
                audio = await anext(aiter(turn))
                first_audio_s.append(time.monotonic() - began_s)
                audio += await turn.read()
            served.append((time.monotonic() - began_s, len(audio) // 2))
            await asyncio.sleep(PAUSE_S)
        plain_rtf, served_rtf = (
            sum(seconds for seconds, _ in runs) / sum(samples for _, samples in runs) * tts.info.sample_rate
            for runs in (plain, served)
        )
    print(f"real-time factor: speak.py {plain_rtf:.3f}, server {served_rtf:.3f}, {plain_rtf / served_rtf:.2f} times")
    print(f"first audio p50: {1000 * statistics.median(first_audio_s):.0f} ms")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
