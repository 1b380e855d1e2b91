"""A model with no voices of its own records one at start-up, so that `default` is always the same speaker."""

import logging

import numpy as np

from streamtts.device.pipeline import Pipeline
from streamtts.link.errors import SpeechError
from streamtts.link.speech import Audio, Sampling, SegmentRequest, VoicePrompt

log = logging.getLogger(__name__)

TEXT = "Hello, and welcome. This is how I sound when I read a short line of text."
USUAL_S = 5
TAKES = 3
# Every later turn would inherit the fault of a take that stops early, runs on or is silent.
SHORTEST_S, LONGEST_S, QUIETEST_PEAK = 2.5, 10, 0.03


async def record_default(pipeline: Pipeline, random_weights: bool) -> VoicePrompt | None:
    transcript = TEXT if pipeline.family.default_has_transcript else ""
    if random_weights:  # noise will do, as a benchmark pays only for its length
        take = pipeline.speak(SegmentRequest(text=TEXT), round(USUAL_S * pipeline.family.frames_per_second))
        return VoicePrompt(transcript, (await take.finish()).frames)
    for seed in range(TAKES):
        if good := await _take(pipeline, seed):
            frames, samples = good
            if pipeline.family.encodes_default:
                return await pipeline.encode(samples, transcript)
            vector = (await pipeline.encode(samples, "")).vector if pipeline.family.speaker_encoder else None
            return VoicePrompt(transcript, frames, vector)
    log.warning("The model could not record a default voice, so each turn that uses it gets a speaker of its own")
    return None


async def _take(pipeline: Pipeline, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The frames and the samples, unless the take is bad."""
    rate = pipeline.family.frames_per_second
    try:
        with pipeline.speak(SegmentRequest(text=TEXT, sampling=Sampling(seed=seed)), int(LONGEST_S * rate)) as segment:
            chunks = [item.samples async for item in segment if isinstance(item, Audio)]
    except SpeechError as error:
        if error.code == "internal":
            raise
        return None
    ending, samples = segment.ending, np.concatenate(chunks)
    is_whole = ending.reason == "stop" and len(ending.frames) >= SHORTEST_S * rate
    return (ending.frames, samples) if is_whole and np.abs(samples).max() >= QUIETEST_PEAK else None
