"""A turn: any amount of text in, one stream of events out, and exactly one ending. It knows no protocol."""

import asyncio
import math
import secrets
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Self

from msgspec import structs

from streamtts.link.client import Job
from streamtts.link.errors import SpeechError, as_speech_error
from streamtts.link.messages import Report
from streamtts.link.speech import VoicePrompt
from streamtts.session.budget import Holding
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event, Playout
from streamtts.session.speaker import Speaker
from streamtts.session.text.script import Mark, Script
from streamtts.session.text.segmenter import Piece, Segmenter
from streamtts_client.messages import PICKED_SEED_LIMIT, SAMPLE_BYTES, Done, Error, Flushed, Started

if TYPE_CHECKING:
    from streamtts.session.service import Service

# Bounds what a client that never reads can pile up without any audio, by flushing for instance.
MAX_UNSENT_EVENTS = 1024
# Giving up on a boundary cuts a sentence in two, so it waits until the listener has only this much left.
CUT_LEAD_S = 1.0
# A tag, word or number that may go on waits this much longer than the text before it.
UNFINISHED_WAIT_S = 1.5
# A client that asks for a shorter wait than this sends whole words.
WHOLE_WORDS_WAIT_S = 0.5
# The most that Python takes to hold a character.
BYTES_PER_CHAR = 4
# What it takes to hold and index a pronunciation, besides the characters.
BYTES_PER_ENTRY = 256
# Pieces with nothing to say, and flushes, that a turn may work through in a row before it rests.
SILENT_BOUT = 8
# Fewer before its first segment, as any number of turns may open at once.
OPENING_BOUT = 2


class Turn:
    """Made by `Service.open`. Feed it with `push`, `flush` and `end`, none of which blocks or raises.

    Read it with `async for`, or with `on_event` and `take`. A reader that leaves before the ending must `close` it.
    """

    def __init__(self, service: "Service", options: TurnOptions, protocol: str) -> None:
        config, info, text_wait_s = service.config, service.info, options.text_wait_s
        seed = secrets.randbelow(PICKED_SEED_LIMIT) if options.seed is None else options.seed
        self.started = Started(options.id, options.sample_rate or info.sample_rate, options.encoding, seed)
        # Called when `take` has something again after having had nothing.
        self.on_event: Callable[[], None] = lambda: None
        self._service = service
        self._limits = config.limits
        self._timeouts = config.timeouts
        self._protocol = protocol
        self._paced = options.paced
        self._text_wait_s = config.timeouts.text_wait_s if text_wait_s is None else text_wait_s
        self._cut_lead_s = CUT_LEAD_S if text_wait_s is None else math.inf  # a client's own wait is kept exactly
        self._holds_words = text_wait_s is None or text_wait_s >= WHOLE_WORDS_WAIT_S
        self._has_own_voice = options.voice != "default" or options.reference is not None
        self._segmenter = Segmenter(info, options, service.lexicon)
        self._script = Script(self._segmenter)
        self._playout = Playout(self.started.sample_rate * SAMPLE_BYTES[options.encoding])
        self._speaker = Speaker(
            service.link,
            structs.replace(options, reference=None),  # so that an uploaded clip is freed once it is encoded
            self.started,
            self._emit,
            self._script.read_ahead,
            max_silence_s=math.inf if config.random_weights else config.limits.silence_s,
        )
        self._key_name = options.key_name
        self._place: Job | None = None
        self._seat: Job | None = None
        self._held_input, self._held_audio = Holding(service.input), Holding(service.unsent)
        self._clip_bytes = len(options.reference.audio) if options.reference else 0
        entries = options.pronunciations.items()
        lexicon_bytes = sum(BYTES_PER_ENTRY + BYTES_PER_CHAR * len(written + spoken) for written, spoken in entries)
        self._held_input.resize(self._clip_bytes + lexicon_bytes)
        self._chars = 0
        self._input_open = True
        self._retired = False
        self._input_at_s = self._service.now_s()
        self._cut_at_s = math.inf
        self._stalled = False
        self._speakable_at_s: float | None = None
        self._input_came = asyncio.Event()
        self._output_left = asyncio.Event()
        self._task = asyncio.create_task(self._run(options))

    def push(self, text: str) -> None:
        if text:
            self._accept(text, len(text))

    def flush(self) -> None:
        self._accept(Mark.FLUSH, 1)

    def end(self) -> None:
        self._accept(Mark.END, 0)
        self._input_open = False

    def cancel(self) -> None:
        """Stops now. What is unsent is dropped, and the next event is the ending."""
        self._interrupt(Done(self.started.id, "cancelled", self._playout.sent_s, self._speaker.engine_seconds))

    def fail(self, code: str, message: str) -> None:
        """Like `cancel`, but the ending is an error."""
        self._interrupt(Error(self.started.id, code, message))

    def close(self) -> None:
        """The reader has gone. Does nothing once the turn has ended."""
        self.fail("disconnected", "the client went away")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def has_events(self) -> bool:
        return bool(self._playout.events)

    def take(self) -> Event:
        """The next event, which from now on counts as sent. Needs `has_events`."""
        event = self._playout.take(self._service.now_s())
        self._held_audio.resize(min(self._held_audio.size_bytes, self._playout.unsent_bytes))
        self._output_left.set()
        if isinstance(event, Done | Error):
            self._retire(event)
        return event

    async def __aiter__(self) -> AsyncIterator[Event]:
        """Yields the events, `Done` last. An error ending is raised as SpeechError."""
        arrived = asyncio.Event()
        self.on_event = arrived.set
        while True:
            while not self.has_events:
                arrived.clear()
                await arrived.wait()
            event = self.take()
            if isinstance(event, Error):
                raise SpeechError(event.code, event.message)
            yield event
            if isinstance(event, Done):
                return

    def _accept(self, item: str | Mark, chars: int) -> None:
        if not self._input_open:
            return
        self._chars += chars
        try:
            if self._chars > (limit := self._limits.text_chars):
                raise SpeechError("too_long", f"a turn takes at most {limit} characters (limits.text_chars)")
            self._held_input.grow(BYTES_PER_CHAR * chars)
        except SpeechError as error:
            return self.fail(error.code, error.message)
        self._script.push(item)
        self._input_at_s = self._service.now_s()
        self._cut_at_s = self._input_at_s + self._text_wait_s
        self._stalled = False
        self._input_came.set()

    def _emit(self, event: Event) -> None:
        if isinstance(event, bytes):  # only what is already waiting counts, so a reader that keeps up is never refused
            self._held_audio.resize(self._playout.unsent_bytes)
        self._playout.put(event)
        if len(self._playout.events) == 1:
            self.on_event()

    def _interrupt(self, ending: Done | Error) -> None:
        if not self._retired:
            self._task.cancel()
            self._playout.clear()
            self._emit(ending)
            self._retire(ending)

    def _retire(self, ending: Done | Error) -> None:
        """Fixes the ending. Until then a cancel may still replace one that is queued behind audio."""
        if self._retired:
            return
        self._retired = True
        self._input_open = False
        self._held_input.resize(0)
        self._held_audio.resize(0)
        self._speaker.close()
        self._give_up_seat()
        if self._place:
            self._place.cancel()
        first_audio_at_s, speakable_at_s = self._playout.first_audio_at_s, self._speakable_at_s
        report = Report(
            protocol=self._protocol,
            outcome=ending.reason if isinstance(ending, Done) else ending.code,
            key_name=self._key_name,
            chars=self._chars,
            segments=self._speaker.segments,
            audio_s=self._playout.sent_s,
            first_audio_s=first_audio_at_s - speakable_at_s if first_audio_at_s and speakable_at_s else None,
            underruns=self._playout.underruns,
        )
        self._service.retire(self, report)

    async def _run(self, options: TurnOptions) -> None:
        ending: Done | Error
        speaker = self._speaker
        try:
            self._place = await self._service.link.open_turn()
            speaker.reference = await self._resolve_voice(options)
            del options
            self._held_input.grow(-self._clip_bytes)
            self._emit(self.started)
            await self._speak()
            ending = Done(self.started.id, speaker.reason, speaker.audio_seconds, speaker.engine_seconds)
        except Exception as error:
            refusal = as_speech_error(error)
            ending = Error(self.started.id, refusal.code, refusal.message)
        self._give_up_seat()
        self._input_open = False
        self._emit(ending)
        await self._wait_for_reader(lambda: self._retired)

    async def _resolve_voice(self, options: TurnOptions) -> VoicePrompt | None:
        if options.reference is not None:
            return await self._service.voices.encode(options.reference.audio, options.reference.text)
        if options.description and options.voice == "default":
            return None
        return await self._service.voices.resolve(options.voice)

    async def _speak(self) -> None:
        silent_items = 0
        while (item := await self._next_input()) is not Mark.END:
            await self._wait_for_reader(self._has_room)
            if isinstance(item, Mark):
                self._speaker.flush()
                self._emit(Flushed(self.started.id))
            elif item.spoken or item.pause_s:
                await self._say(item)
            else:
                await self._speaker.say(item, None)
            silent_items = 0 if isinstance(item, Piece) and item.spoken else silent_items + 1
            if silent_items and not silent_items % (SILENT_BOUT if self._speaker.segments else OPENING_BOUT):
                await self._service.rest()
        self._speaker.flush()

    async def _say(self, piece: Piece) -> None:
        self._speakable_at_s = self._speakable_at_s or self._service.now_s()
        while (
            self._paced and (excess_s := self._playout.lead_s(self._service.now_s()) - self._limits.paced_lead_s) > 0.01
        ):
            await asyncio.sleep(excess_s)
            await self._wait_for_reader(lambda: not self.has_events)
        if not self._seat:
            self._seat = await self._service.link.take_seat(self._key_name, resuming=self._speaker.segments > 0)
        if piece.description and not (self._has_own_voice or self._speaker.segments):
            self._speaker.reference = None  # the voice is designed from the description
        heard_at_s = (now_s := self._service.now_s()) + self._playout.lead_s(now_s) + piece.pause_s
        await self._speaker.say(piece, heard_at_s if self._speaker.segments else None)

    def _give_up_seat(self) -> None:
        if self._seat:
            self._seat.cancel()
            self._seat = None

    def _has_room(self) -> bool:
        return self._playout.unsent_s < self._limits.unsent_audio_s and len(self._playout.events) < MAX_UNSENT_EVENTS

    async def _next_input(self) -> Piece | Mark:
        item = self._script.pop()
        if item is not None:
            return item
        while item is None:
            now_s = self._service.now_s()
            dry_at_s = now_s + self._playout.lead_s(now_s)
            cut_at_s = max(self._cut_at_s, dry_at_s - self._cut_lead_s) if self._segmenter.pending else math.inf
            # A whole sentence waits for a neighbour only while text is coming, and never so long as to leave a gap.
            release_at_s = min(self._cut_at_s, dry_at_s - CUT_LEAD_S) if self._segmenter.holding else math.inf
            idle_at_s = max(self._input_at_s, self._playout.dry_at_s) + self._timeouts.turn_idle_s
            if now_s >= release_at_s:
                self._segmenter.release()
            elif now_s >= cut_at_s:
                self._stop_waiting(now_s)
            elif now_s >= idle_at_s:
                raise SpeechError("idle", f"no text came for {self._timeouts.turn_idle_s:g} s (timeouts.turn_idle_s)")
            else:
                await self._rest(self._input_came, min(release_at_s, cut_at_s, idle_at_s))
            item = self._script.pop()
        self._playout.excuse_gap(pauses=isinstance(item, Piece) and item.pause_s > 0)
        return item

    def _stop_waiting(self, now_s: float) -> None:
        if self._stalled:
            self._segmenter.cut()
        else:
            self._segmenter.stall(hold_word=self._holds_words)
        self._cut_at_s = math.inf if self._stalled else now_s + UNFINISHED_WAIT_S
        self._stalled = True

    async def _wait_for_reader(self, satisfied: Callable[[], bool]) -> None:
        """A client may read as slowly as it plays, so the stall is timed from when its audio runs out."""
        since_s = self._service.now_s()
        while not satisfied():
            stalled_at_s = max(since_s, self._playout.dry_at_s) + self._timeouts.stall_s
            if self._service.now_s() >= stalled_at_s:
                self.fail("stalled", f"the client read nothing for {self._timeouts.stall_s:g} s (timeouts.stall_s)")
                raise asyncio.CancelledError
            await self._rest(self._output_left, stalled_at_s)

    async def _rest(self, wake: asyncio.Event, until_s: float) -> None:
        """Sleeps until woken or `until_s`, perhaps less. The seat is kept only while the listener has audio."""
        now_s = self._service.now_s()
        if now_s < self._playout.dry_at_s:
            until_s = min(until_s, self._playout.dry_at_s)
        else:
            self._give_up_seat()
        wake.clear()
        # Timers count whole milliseconds, and one that fired early would spin.
        timer = asyncio.get_running_loop().call_later(until_s - now_s + 0.001, wake.set)
        try:
            await wake.wait()
        finally:
            timer.cancel()
