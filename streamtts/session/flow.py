"""A turn's loop: wait for text, for room in the output and for a seat, then speak."""

import asyncio
from collections.abc import AsyncIterator, Callable

from streamtts.link.errors import SpeechError
from streamtts.session.inbox import Inbox
from streamtts.session.lease import Lease
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event, Playout
from streamtts.session.resources import Resources
from streamtts.session.speaker import Speaker
from streamtts.session.text.script import Mark
from streamtts.session.text.segmenter import Piece, Segmenter
from streamtts.session.track import Track
from streamtts.session.waiting import Listener, Patience
from streamtts_client.messages import Flushed

# Bounds what a client that never reads can pile up without any audio, by flushing for instance.
MAX_UNSENT_EVENTS = 1024
# Pieces with nothing to say, and flushes, that a turn may work through in a row before it rests.
SILENT_BOUT = 8
# Fewer before its first segment, as any number of turns may open at once.
OPENING_BOUT = 2
# The device has nothing to do for a turn while it plays out a pause of this length or more, so it holds no seat.
LONG_PAUSE_S = 1.0


class Stalled(SpeechError):
    """The client has stopped reading, so nothing that is waiting for it need be kept."""


class Flow:
    def __init__(
        self, resources: Resources, options: TurnOptions, lease: Lease, playout: Playout, emit: Callable[[Event], None]
    ) -> None:
        config, model, now_s = resources.config, resources.link.description, resources.now_s
        self._resources, self._options, self._lease, self._playout, self._emit = (
            resources,
            options,
            lease,
            playout,
            emit,
        )
        segmenter = Segmenter(model.info, options, resources.lexicon, live=resources.live_text == "always")
        patience = Patience.of(config.timeouts, options.text_wait_s)
        self._inbox = Inbox(segmenter, patience, model.frames_per_second * options.speed, now_s())
        self.track = Track(model, options, emit, lambda: playout.late_s(now_s()), trims_silence=config.trims_silence)
        self.read_ahead = self._inbox.read_ahead
        self.speaker = Speaker(resources, options, lease, self.track, emit, self.read_ahead)
        # When there was first something to say.
        self.speakable_at_s: float | None = None
        self._is_admitted = False
        # Of the pause that was last asked for: its length so far, and when it will have been heard, if it is long.
        self._pause_s = self._pause_ends_at_s = 0.0
        self._input_came = asyncio.Event()
        self.output_left = asyncio.Event()

    def push(self, item: str | Mark) -> None:
        self._inbox.push(item, self._resources.now_s())
        self._input_came.set()

    async def run(self, *, has_own_voice: bool) -> None:
        silent_items = 0
        while (item := await self._next_item()) is not Mark.END:
            await self.wait_for_reader(self._has_room)
            if isinstance(item, Mark):
                self.track.flush()
                self._emit(Flushed(self._options.id))
            else:
                if item.description and not (has_own_voice or self.speaker.segments):
                    self.speaker.voice = None  # it is designed from the description
                await self._say(item)
            silent_items = 0 if isinstance(item, Piece) and item.spoken else silent_items + 1
            if silent_items and not silent_items % (SILENT_BOUT if self.speaker.segments else OPENING_BOUT):
                if not self.speaker.segments:
                    self._lease.give_up_seat()
                await self._resources.rest()
        self.track.flush()

    async def wait_for_reader(self, satisfied: Callable[[], bool]) -> None:
        """A client may read as slowly as it plays, so the stall is timed from when its audio runs out."""
        since_s, stall_s = self._resources.now_s(), self._resources.config.timeouts.stall_s
        while not satisfied():
            stalled_at_s = max(since_s, self._playout.dry_at_s) + stall_s
            if self._resources.now_s() >= stalled_at_s:
                raise Stalled("stalled", f"the client read nothing for {stall_s:g} s (timeouts.stall_s)")
            await self._idle(self.output_left, stalled_at_s)

    async def _say(self, piece: Piece) -> None:
        now_s, playout, has_spoken = self._resources.now_s, self._playout, self.speaker.segments > 0
        if piece.spoken or piece.pause_s:
            self.speakable_at_s = self.speakable_at_s or now_s()
            most_s = self._resources.config.limits.paced_lead_s
            while self._options.paced and (excess_s := playout.buffered_s(now_s()) - most_s) > 0.01:
                self._leave_seat_if_pausing()
                await asyncio.sleep(excess_s)
                await self.wait_for_reader(lambda: not playout.events)
            # Even a pause must be admitted, as a turn that has had audio is not refused.
            if piece.spoken or not self._is_admitted:
                await self._lease.take_seat(resuming=self._is_admitted or self._options.is_sequel)
            self._is_admitted = True
        dry_at_s = now_s() + playout.buffered_s(now_s()) if has_spoken else None
        await self.speaker.say(piece, dry_at_s, self._rest_of_draft)
        self._pause_s = 0.0 if piece.spoken else self._pause_s + piece.pause_s
        if self._pause_s >= LONG_PAUSE_S:
            self._pause_ends_at_s = now_s() + playout.buffered_s(now_s())
        if self._options.is_background:  # so that books take turns
            self._lease.give_up_seat()

    def _leave_seat_if_pausing(self) -> None:
        if self._resources.now_s() < self._pause_ends_at_s:
            self._lease.give_up_seat()

    async def _next_item(self) -> Piece | Mark:
        if (item := self._poll()) is not None:
            return item
        while item is None:
            await self._idle(self._input_came, self._inbox.due_at_s)
            item = self._poll()
        self._playout.excuse_gap(pauses=isinstance(item, Piece) and item.pause_s > 0)
        return item

    async def _rest_of_draft(self) -> AsyncIterator[Piece]:
        """The segment holds a slot meanwhile, so it keeps its seat. The inbox sees to it that the wait is short."""
        while True:
            while (piece := self._poll()) is None:
                await self._sleep(self._input_came, self._inbox.due_at_s)
            assert isinstance(piece, Piece), "a mark ends the sentence before it"
            if not piece.spoken:
                await self._resources.rest()
                continue
            yield piece
            if not piece.is_draft:
                return

    def _poll(self) -> Piece | Mark | None:
        now_s = self._resources.now_s()
        listener = Listener(self._playout.buffered_s(now_s), self._playout.dry_at_s)
        return self._inbox.poll(listener, now_s, may_draft=self.speaker.can_start_early)

    def _has_room(self) -> bool:
        playout = self._playout
        return (
            playout.unsent_s < self._resources.config.limits.unsent_audio_s and len(playout.events) < MAX_UNSENT_EVENTS
        )

    async def _idle(self, wake: asyncio.Event, until_s: float) -> None:
        """Like `_sleep`, but may wake early. The seat is kept only while the listener has speech."""
        self._leave_seat_if_pausing()
        if self._resources.now_s() < self._playout.dry_at_s:
            until_s = min(until_s, self._playout.dry_at_s)
        else:
            self._lease.give_up_seat()
        await self._sleep(wake, until_s)

    async def _sleep(self, wake: asyncio.Event, until_s: float) -> None:
        wake.clear()
        # Timers count whole milliseconds, and one that fired early would spin.
        timer = asyncio.get_running_loop().call_later(until_s - self._resources.now_s() + 0.001, wake.set)
        try:
            await wake.wait()
        finally:
            timer.cancel()
