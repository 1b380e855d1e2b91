"""Has the device speak one turn's pieces, in order and in one voice."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Callable

import numpy as np

from streamtts.link.calls import LOST, Job, Line
from streamtts.link.errors import SpeechError
from streamtts.link.messages import Speak
from streamtts.link.speech import Audio, Ending, Feed, Layout, Reason, Sampled, Sampling, SegmentRequest, VoicePrompt
from streamtts.session.lease import Lease
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts.session.resources import Resources
from streamtts.session.text.segmenter import Piece
from streamtts.session.track import Track
from streamtts_client.messages import Codes

# A turn with no voice adopts its own segments up to this length, as an opening "Sure!" is too little to clone.
ADOPTED_S = 5
Rest = Callable[[], AsyncIterator[Piece]]


class Speaker:
    def __init__(
        self,
        resources: Resources,
        options: TurnOptions,
        lease: Lease,
        track: Track,
        emit: Callable[[Event], None],
        read_ahead: Callable[[], Piece | None],
    ) -> None:
        self.voice: VoicePrompt | None = None
        self.reason: Reason = "stop"
        self.segments = 0
        self.engine_seconds = 0.0
        self._resources, self._options, self._lease, self._track = resources, options, lease, track
        self._emit, self._read_ahead = emit, read_ahead
        self._adopted: list[VoicePrompt] = []
        # The segments of the pieces that were read ahead. Their audio waits in them.
        self._early: deque[Job] = deque()
        # Of the segment in progress. Its codes wait for its whole text and its first sound.
        self._piece, self._is_live = Piece("", ()), False
        self._codes: list[Sampled] = []

    @property
    def can_start_early(self) -> bool:
        """Whether the next segment can be spoken while its text is still arriving."""
        is_wanted = self._resources.live_text != "never" and not self._options.is_background
        return is_wanted and not (self.voice and self.voice.text)

    async def say(self, piece: Piece, dry_at_s: float | None, rest: Rest) -> None:
        """`dry_at_s` is when the listener will have heard all that came before. `rest` continues a draft."""
        self._track.change(piece.speed, piece.volume)
        paused_s, info = self._track.pause(piece.pause_s), self._resources.info
        self._piece, self._is_live = piece, piece.is_draft or self._resources.live_text == "always"
        self._track.begin(piece, info.live_text if self._is_live and info.live_text else info.word_times)
        if piece.spoken:
            self.segments += 1
            ending = await self._speak(None if dry_at_s is None else dry_at_s + paused_s, rest)
            self._send_codes()
            self._conclude(ending)
        self._track.finish()

    def close(self) -> None:
        while self._early:
            self._early.pop().cancel()

    async def _speak(self, dry_at_s: float | None, rest: Rest) -> Ending | None:
        """A segment that fails or is silent before any of it has been sent is tried once more."""
        seed, tries, was_lost = self._options.seed or 0, 0, False
        while True:
            tries += 1
            try:
                ending = await self._try(seed, dry_at_s, rest, is_first=tries == 1)
                if self._track.has_begun or tries > 1 + was_lost:
                    return ending
                seed ^= 1  # the same draws would give the same silence
            except SpeechError as error:
                # A device that is dying may fail a segment first, so its loss is not counted as a try.
                was_lost |= error.message == LOST.message
                if self._track.has_begun or error.code not in ("internal", "no_audio") or tries > 1 + was_lost:
                    raise
                seed ^= error.code == "no_audio"
            self._track.retract()
            self._codes.clear()

    async def _try(self, seed: int, dry_at_s: float | None, rest: Rest, *, is_first: bool) -> Ending | None:
        device = await self._lease.take_seat(resuming=True)
        is_early = is_first and self._early
        layout: Layout = "growing" if self._piece.is_draft else "live" if self._is_live else "whole"
        request = self._request(self._piece, self.segments - 1, layout, seed, dry_at_s)
        with self._early.popleft() if is_early else device.call(request) as segment:
            self._start_early(device, layout)
            return await (self._hear_growing(segment, rest()) if self._piece.is_draft else self._hear(segment))

    def _request(self, piece: Piece, index: int, layout: Layout, seed: int, dry_at_s: float | None) -> Speak:
        options = self._options
        request = SegmentRequest(
            text=piece.spoken,
            reference=self.voice,
            description=options.description or piece.description,
            language=options.language,
            sampling=Sampling(seed=seed, temperature=options.temperature, top_k=options.top_k, top_p=options.top_p),
            index=index,
            logprobs=options.logprobs,
            word_times=options.word_times,
            dry_at_s=math.inf if options.is_background else dry_at_s,
            speed=self._track.speed,
            layout=layout,
            is_background=options.is_background,
        )
        return Speak(request)

    def _start_early(self, device: Line, layout: Layout) -> None:
        """Fills `segments_at_once`, unless the voice is still to be adopted from a segment."""
        is_settled, seed = self.voice and not self._adopted and not self._piece.is_draft, self._options.seed or 0
        while is_settled and len(self._early) < self._options.segments_at_once - 1 and (piece := self._read_ahead()):
            if piece.spoken:
                index = self.segments + len(self._early)
                self._early.append(device.call(self._request(piece, index, layout, seed, math.inf)))

    async def _hear(self, segment: Job) -> Ending | None:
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
            if self._codes and self._track.has_begun and not self._piece.is_draft:
                self._send_codes()
        return segment.ending

    async def _hear_growing(self, segment: Job, rest: AsyncIterator[Piece]) -> Ending | None:
        async def feed() -> None:
            async for self._piece in rest:
                segment.feed(Feed(self._piece.spoken, is_last=not self._piece.is_draft))
                self._track.grow(self._piece)

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(feed())
                return await self._hear(segment)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def _send_codes(self) -> None:
        for rows in self._codes:
            fields = (rows.codes, rows.logprobs, rows.forced, self.segments - 1, self._piece.shown, self._is_live)
            self._emit(Codes(self._options.id, *fields))
        self._codes.clear()

    def _conclude(self, ending: Ending | None) -> None:
        self.engine_seconds += ending.engine_seconds if ending else 0
        if not ending or ending.reason == "length" or not self._track.has_begun:
            self.reason = "length"
        elif self.voice is None or self._adopted:
            # Only a segment that ended by itself says its whole text and nothing else, as a voice must.
            parts = [*self._adopted, VoicePrompt(self._piece.spoken, ending.frames)]
            self.voice = VoicePrompt(" ".join(x.text for x in parts), np.concatenate([x.frames for x in parts]))
            is_short = len(self.voice.frames) < ADOPTED_S * self._resources.link.description.frames_per_second
            self._adopted = parts if is_short else []
