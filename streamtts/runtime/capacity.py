"""How many turns the device can keep gapless, from a burst of speech at start-up.

A listener needs one second of audio each second, and so an engine slot only part of the time. A device carries as
many listeners as it makes seconds of audio in a second, which may be more than it has slots, or fewer.
"""

import asyncio
import contextlib
import time

from streamtts.contract.speech import Audio, Sampling, SegmentRequest, SpeechError
from streamtts.runtime.pipeline import Pipeline

# Short, so the prompts and the batch's ragged end weigh more than in real work. That is the margin for safety.
TEXT = "Your order will arrive before noon."
TIMEOUT_S = 5


async def measure_capacity(pipeline: Pipeline) -> int:
    samples = 0

    async def speak(seed: int) -> None:
        nonlocal samples
        request = SegmentRequest(text=TEXT, reference=pipeline.voices["default"], sampling=Sampling(seed=seed))
        with contextlib.suppress(SpeechError), pipeline.speak(request) as segment:
            async for event in segment:
                samples += len(event.samples) if isinstance(event, Audio) else 0

    began_s = time.monotonic()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*map(speak, range(pipeline.capacity))), TIMEOUT_S)
    return max(1, int(samples / pipeline.info.sample_rate / (time.monotonic() - began_s)))
