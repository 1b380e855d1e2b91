"""Has the device speak one turn's pieces, in order and in one voice."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Callable

import numpy as np

from streamtts.link.client import Job
from streamtts.link.speech import Audio, Ending, Feed, Layout, Reason, Sampled, Sampling, SegmentRequest, VoicePrompt
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts.session.resources import Resources
from streamtts.session.text.segmenter import Piece
from streamtts.session.track import Track
from streamtts_client.messages import Codes

# A turn with no voice adopts its own segments up to this length, as an opening "Sure!" is too little to clone.
ADOPTED_S = 5


class Speaker:
    def __init__(
        self,
        resources: Resources,
        options: TurnOptions,
        track: Track,
        emit: Callable[[Event], None],
        read_ahead: Callable[[], Piece | None],
    ) -> None:
        self.voice: VoicePrompt | None = None
        self.reason: Reason = "stop"
        self.segments = 0
        self.engine_seconds = 0.0
        self._resources, self._options, self._track = resources, options, track
        self._emit, self._read_ahead = emit, read_ahead
        self._adopted: list[VoicePrompt] = []
        # The segments of the pieces that were read ahead. Their audio waits in them.
        self._early: deque[Job] = deque()
        # Of the segment in progress. Its codes are sent with its whole text, so they wait for that.
        self._piece = Piece("", ())
        self._codes: list[Sampled] = []

    @property
    def can_start_early(self) -> bool:
        """Whether the next segment can be spoken while its text is still arriving."""
        return self._resources.live_text != "never" and not (self.voice and self.voice.text)

    async def say(self, piece: Piece, dry_at_s: float | None, rest: AsyncIterator[Piece]) -> None:
        """`dry_at_s` is when the listener will have heard all that came before. `rest` continues a draft."""
        paused_s, layout, info = self._track.pause(piece.pause_s), self._layout(piece), self._resources.info
        self._piece = piece
        self._track.begin(piece, info.live_text if layout != "whole" and info.live_text else info.word_times)
        if piece.spoken:
            segment = self._early.popleft() if self._early else self._start(piece, self.segments, dry_at_s, paused_s)
            self.segments += 1
            with segment:
                self._start_early()
                ending = await (self._hear_growing(segment, rest) if piece.is_draft else self._hear(segment, layout))
            self._conclude(ending)
        self._track.finish()

    def close(self) -> None:
        while self._early:
            self._early.pop().cancel()

    def _layout(self, piece: Piece) -> Layout:
        return "growing" if piece.is_draft else "live" if self._resources.live_text == "always" else "whole"

    def _start(self, piece: Piece, index: int, dry_at_s: float | None, paused_s: float = 0) -> Job:
        options = self._options
        request = SegmentRequest(
            text=piece.spoken,
            reference=self.voice,
            description=options.description or piece.description,
            language=options.language,
            sampling=Sampling(
                seed=options.seed or 0, temperature=options.temperature, top_k=options.top_k, top_p=options.top_p
            ),
            index=index,
            logprobs=options.logprobs,
            word_times=options.word_times,
            dry_at_s=None if dry_at_s is None else dry_at_s + paused_s,
            speed=options.speed,
            layout=self._layout(piece),
        )
        return self._resources.link.speak(request)

    def _start_early(self) -> None:
        """Fills `segments_at_once`, unless the voice is still to be adopted from a segment."""
        is_settled = self.voice and not self._adopted and not self._piece.is_draft
        while is_settled and len(self._early) < self._options.segments_at_once - 1 and (piece := self._read_ahead()):
            if piece.spoken:
                self._early.append(self._start(piece, self.segments + len(self._early), math.inf))

    async def _hear(self, segment: Job, layout: Layout) -> Ending | None:
        """None if the model has fallen silent without ending."""
        config = self._resources.config
        async for item in segment:
            if isinstance(item, Audio):
                self._track.push(item)
                if self._track.silent_s > config.limits.silence_s and not config.random_weights:
                    segment.cancel()
                    return None
            else:
                self._codes.append(item)
                self._send_codes(layout)
        return segment.ending

    async def _hear_growing(self, segment: Job, rest: AsyncIterator[Piece]) -> Ending | None:
        async def feed() -> None:
            async for self._piece in rest:
                segment.feed(Feed(self._piece.spoken, is_last=not self._piece.is_draft))
                self._track.grow(self._piece)
            self._send_codes("growing")

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(feed())
                return await self._hear(segment, "growing")
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def _send_codes(self, layout: Layout) -> None:
        while self._codes and not self._piece.is_draft:
            rows, index = self._codes.pop(0), self.segments - 1
            fields = (rows.codes, rows.logprobs, rows.forced, index, self._piece.shown, layout != "whole")
            self._emit(Codes(self._options.id, *fields))

    def _conclude(self, ending: Ending | None) -> None:
        self.engine_seconds += ending.engine_seconds if ending else 0
        if not ending or ending.reason == "length":
            self.reason = "length"
        elif self.voice is None or self._adopted:
            # Only a segment that ended by itself says its whole text and nothing else, as a voice must.
            parts = [*self._adopted, VoicePrompt(self._piece.spoken, ending.frames)]
            self.voice = VoicePrompt(" ".join(x.text for x in parts), np.concatenate([x.frames for x in parts]))
            is_short = len(self.voice.frames) < ADOPTED_S * self._resources.link.description.frames_per_second
            self._adopted = parts if is_short else []
