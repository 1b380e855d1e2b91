"""Named warm-ups, run through the real request path before the server reports ready."""

import asyncio
from collections.abc import Awaitable, Callable

import numpy as np

from streamtts.device.pipeline import Pipeline
from streamtts.link.errors import SpeechError
from streamtts.link.speech import SegmentRequest, VoicePrompt

TEXT = "a few plain words will warm the engine up "


async def prefill_shapes(pipeline: Pipeline) -> None:
    """A ladder of prompt lengths, up to the longest segment."""
    for halvings in range(5):
        await _speak(pipeline, pipeline.info.max_segment_chars >> halvings, pipeline.voices["default"], 1)


async def voice_chat(pipeline: Pipeline) -> None:
    """Short turns in each built-in voice, in batches that double up to the capacity."""
    voices = list(pipeline.voices.values())
    for doublings in range(pipeline.capacity.bit_length()):
        await asyncio.gather(*(_speak(pipeline, 12, voices[i % len(voices)], 4) for i in range(1 << doublings)))


async def cloning(pipeline: Pipeline) -> None:
    """Encodes a clip and speaks with it, if the model clones."""
    if "reference" in pipeline.info.features:
        noise = np.random.default_rng(0).uniform(-0.1, 0.1, 3 * pipeline.info.reference_sample_rate)
        await _speak(pipeline, 12, await pipeline.encode(noise.astype(np.float32), TEXT), 1)


WARMUPS: dict[str, Callable[[Pipeline], Awaitable[None]]] = {
    warmup.__name__: warmup for warmup in (prefill_shapes, voice_chat, cloning)
}


async def _speak(pipeline: Pipeline, chars: int, reference: VoicePrompt | None, frames: int) -> None:
    text = (TEXT * (chars // len(TEXT) + 1))[:chars]
    try:
        await pipeline.speak(SegmentRequest(text=text, reference=reference), frames).finish()
    except SpeechError as error:
        if error.code == "internal":  # the model may well find nothing to say here, which is no fault
            raise
