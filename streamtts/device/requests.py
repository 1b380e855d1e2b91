"""Turns a segment that a front asks for into a request for the engine."""

from streamtts.config.pipeline import PipelineConfig
from streamtts.device.engine.messages import Request
from streamtts.device.engine.randomness import random_key
from streamtts.link.errors import SpeechError
from streamtts.link.speech import SegmentRequest
from streamtts.models.family import Family
from streamtts.models.prompt import Prompt

RANDOM_CHARS_PER_SECOND = 15


class RequestMaker:
    def __init__(self, config: PipelineConfig, family: Family, kv_positions: int) -> None:
        self._config, self._family = config, family
        self._context = min(family.lm.context, kv_positions)

    def __call__(self, request_id: int, segment: SegmentRequest, max_frames: int | None = None) -> Request | None:
        """None while a growing segment has too little text to start on. Raises SpeechError if it cannot fit."""
        lm = self._family.lm
        if (prompt := self._prompt(segment)) is None:
            return None
        room = self._context - len(prompt.tokens) - lm.delay_steps
        if room < self._family.frames_per_second:
            raise SpeechError("too_long", "the reference and the text leave the model no room to speak")
        frames = max(max_frames or self._max_frames(segment), 1 + len(prompt.live_ids))
        return Request(
            id=request_id,
            prompt=prompt,
            max_steps=min(frames, room) + lm.delay_steps,
            fixed_length=self._config.random_weights,
            random_key=random_key(segment.sampling.seed, segment.index),
            sampling=segment.sampling.over(lm.sampling),
            logprobs=segment.logprobs,
            word_times=segment.word_times,
            dry_at_s=segment.dry_at_s,
            speed=segment.speed,
            step_audio_s=1 / self._family.frames_per_second / segment.speed,
            is_background=segment.is_background,
        )

    def _prompt(self, segment: SegmentRequest) -> Prompt | None:
        lm, arguments = self._family.lm, (segment.text, segment.reference, segment.description, segment.language)
        if segment.layout == "whole":
            return lm.prompt(*arguments)
        return lm.live_prompt(*arguments, is_growing=segment.layout == "growing")

    def _max_frames(self, segment: SegmentRequest) -> int:
        family = self._family
        if segment.layout == "growing":  # KV is reserved for the longest text that it may grow to
            return max(family.max_frames("x" * family.info.max_segment_chars), self._config.random_frames or 0)
        if not self._config.random_weights:
            return family.max_frames(segment.text)
        seconds = len(segment.text) / RANDOM_CHARS_PER_SECOND
        return self._config.random_frames or round(seconds * family.frames_per_second)
