"""The device's first count of seats, from a burst of speech at start-up."""

import asyncio
import contextlib
import time

from streamtts.device.pipeline import Pipeline
from streamtts.device.seats import seats_at
from streamtts.link.errors import SpeechError
from streamtts.link.speech import Audio, Sampling, SegmentRequest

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
    xrt = samples / pipeline.info.sample_rate / (time.monotonic() - began_s)
    return seats_at(xrt, pipeline.slots)
