"""A model with no voices of its own records one at start-up, so that `default` is always the same speaker."""

import logging

import numpy as np

from streamtts.device.pipeline import Pipeline
from streamtts.link.errors import SpeechError
from streamtts.link.speech import Audio, Ending, Sampling, SegmentRequest, VoicePrompt

log = logging.getLogger(__name__)

TEXT = "Hello, and welcome. This is how I sound when I read a short line of text."
USUAL_S = 5
TAKES = 3
# Every later turn would inherit the fault of a take that stops early, runs on or is silent.
SHORTEST_S, LONGEST_S, QUIETEST_PEAK = 2.5, 10, 0.03


async def record_default(pipeline: Pipeline, random_weights: bool) -> VoicePrompt | None:
    rate = pipeline.frames_per_second
    if random_weights:  # noise will do, as a benchmark pays only for its length
        ending, samples = await _record(pipeline, 0, round(USUAL_S * rate))
        return await pipeline.adopt(VoicePrompt(TEXT, ending.frames), samples)
    for seed in range(TAKES):
        try:
            ending, samples = await _record(pipeline, seed, int(LONGEST_S * rate))
        except SpeechError as error:
            if error.code == "internal":
                raise
            continue
        is_whole = ending.reason == "stop" and len(ending.frames) >= SHORTEST_S * rate
        if is_whole and np.abs(samples).max() >= QUIETEST_PEAK:
            return await pipeline.adopt(VoicePrompt(TEXT, ending.frames), samples)
    log.warning("The model could not record a default voice, so each turn that uses it gets a speaker of its own")
    return None


async def _record(pipeline: Pipeline, seed: int, max_frames: int) -> tuple[Ending, np.ndarray]:
    with pipeline.speak(SegmentRequest(text=TEXT, sampling=Sampling(seed=seed)), max_frames) as segment:
        chunks = [item.samples async for item in segment if isinstance(item, Audio)]
    return segment.ending, np.concatenate(chunks)
