"""How many turns the device can keep gapless, from a burst of speech at start-up.

A listener needs one second of audio each second, and so an engine slot only part of the time. A device carries
nearly as many listeners as it makes seconds of audio in a second, which may be more than it has slots, or fewer.
"""

import asyncio
import contextlib
import time

from streamtts.device.pipeline import Pipeline
from streamtts.link.errors import SpeechError
from streamtts.link.speech import Audio, Sampling, SegmentRequest

TEXT = "Your order will arrive before noon."
TIMEOUT_S = 5
# Shares of the burst's speed that are promised. Real work comes in smaller chunks, and crosses the link. Turns that
# outnumber the slots need more to spare, as each must get far enough ahead to wait for its next slot.
WITH_A_SLOT_EACH, TAKING_TURNS = 0.85, 0.6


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
    xrt = samples / pipeline.info.sample_rate / (time.monotonic() - began_s)
    return max(1, min(pipeline.capacity, round(WITH_A_SLOT_EACH * xrt)), round(TAKING_TURNS * xrt))
