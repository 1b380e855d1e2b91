"""A turn: any amount of text in, one stream of events out, and exactly one ending. It knows no protocol."""

import asyncio
import secrets
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Self

from msgspec.structs import replace

from streamtts.link.errors import SpeechError, as_speech_error
from streamtts.link.messages import Report
from streamtts.link.speech import Reason, VoicePrompt
from streamtts.session.flow import Flow, Stalled
from streamtts.session.lease import Lease
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event, Playout
from streamtts.session.resources import Resources
from streamtts.session.text.script import Mark
from streamtts_client.messages import PICKED_SEED_LIMIT, SAMPLE_BYTES, Done, Error, Started


def new_request_id() -> str:
    return secrets.token_hex(8)


class Turn:
    """Made by `Service.open`. Feed it with `push`, `flush` and `end`, none of which blocks or raises.

    Read it with `async for`, or with `on_event` and `take`. A reader that leaves before the ending must `close` it.
    """

    def __init__(
        self, resources: Resources, options: TurnOptions, protocol: str, on_retire: Callable[["Turn"], None]
    ) -> None:
        seed = secrets.randbelow(PICKED_SEED_LIMIT) if options.seed is None else options.seed
        rate, request_id = options.sample_rate or resources.info.sample_rate, options.request_id or new_request_id()
        self.started = Started(options.id, rate, options.encoding, seed, request_id)
        # Called when `take` has something again after having had nothing.
        self.on_event: Callable[[], None] = lambda: None
        self._resources, self._on_retire = resources, on_retire
        self._report = Report(protocol=protocol, outcome="", key_name=options.key_name, request_id=request_id)
        self._is_background = options.is_background
        self._lease = Lease(resources, options)
        self._playout = Playout(self.started.sample_rate * SAMPLE_BYTES[options.encoding])
        # An ended turn must be in no cycle, or hundreds would be collected at once, in a pause that is heard.
        turn = weakref.ref(self)

        def emit(event: Event) -> None:
            if living := turn():
                living._emit(event)

        # Without the clip, so that it is freed once it is encoded.
        self._flow = Flow(resources, replace(options, seed=seed, reference=None), self._lease, self._playout, emit)
        self._is_input_open, self._is_retired = True, False
        self._has_ended = asyncio.Event()
        self._earlier: list[asyncio.Event] = []
        self._task = asyncio.create_task(self._run(options))

    def push(self, text: str) -> None:
        self._accept(text, len(text))

    def follow(self, earlier: Iterable["Turn"]) -> None:
        """Starts only once these have ended. Call it as soon as the turn is opened."""
        self._earlier = [turn._has_ended for turn in earlier]

    def flush(self) -> None:
        self._accept(Mark.FLUSH, 1)

    def end(self) -> None:
        self._accept(Mark.END, 0)
        self._is_input_open = False

    def cancel(self) -> None:
        """Stops now. What is unsent is dropped, and the next event is the ending."""
        self._interrupt(Done(self.started.id, "cancelled", self._playout.sent_s, self._flow.speaker.engine_seconds))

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
    def reason(self) -> Reason:
        """How the speech so far has gone."""
        return self._flow.speaker.reason

    @property
    def has_events(self) -> bool:
        return bool(self._playout.events)

    def take(self) -> Event:
        """The next event, which from now on counts as sent. Needs `has_events`."""
        event = self._playout.take(self._resources.now_s())
        self._lease.unsent.resize(min(self._lease.unsent.size_bytes, self._playout.unsent_bytes))
        self._flow.output_left.set()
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
        if not self._is_input_open:
            return
        try:
            self._lease.add_text(chars, is_mark=isinstance(item, Mark))
        except SpeechError as error:
            return self.fail(error.code, error.message)
        self._flow.push(item)

    def _emit(self, event: Event) -> None:
        if self._is_retired:  # a task that feeds a segment may run once more before its cancellation reaches it
            return
        if isinstance(event, bytes):  # only what is already waiting counts, so a reader that keeps up is never refused
            self._lease.unsent.resize(self._playout.unsent_bytes)
        self._playout.put(event)
        if len(self._playout.events) == 1:
            self.on_event()

    def _interrupt(self, ending: Done | Error) -> None:
        if not self._is_retired:
            self._task.cancel()
            self._playout.clear()
            self._emit(ending)
            self._retire(ending)

    def _retire(self, ending: Done | Error) -> None:
        """Fixes the ending. Until then a cancel may still replace one that is queued behind audio."""
        if self._is_retired:
            return
        self._is_retired, self._is_input_open = True, False
        self._has_ended.set()
        del self._task, self.on_event  # both lead back to this turn
        flow, playout, report = self._flow, self._playout, self._report
        flow.speaker.close()
        self._lease.release()
        report.outcome = ending.reason if isinstance(ending, Done) else ending.code
        report.chars, report.segments = self._lease.chars, flow.speaker.segments
        report.audio_s, report.underruns = playout.sent_s, 0 if self._is_background else playout.underruns
        report.queue_s, report.device = self._lease.queue_s, self._lease.device_index
        if playout.first_audio_at_s and flow.speakable_at_s and not self._is_background:
            report.first_audio_s = playout.first_audio_at_s - flow.speakable_at_s
        self._on_retire(self)
        self._resources.reporter.report(report)

    async def _run(self, options: TurnOptions) -> None:
        ending: Done | Error
        flow, has_own_voice = self._flow, options.voice != "default" or options.reference is not None
        try:
            # Any other voice may have to be encoded first, and a turn holds no seat for that.
            is_ready = not options.reference and self._resources.voices.is_built_in(options.voice)
            await self._lease.take_place(
                flow.read_ahead, with_seat=is_ready and self._lease.chars > 0 and not self._earlier
            )
            for has_ended in self._earlier:
                await has_ended.wait()
            flow.speaker.voice = await self._resolve_voice(options)
            del options
            self._lease.drop_clip()
            self._emit(self.started)
            await flow.run(has_own_voice=has_own_voice)
            ending = Done(self.started.id, flow.speaker.reason, flow.track.seconds, flow.speaker.engine_seconds)
        except Stalled as stall:
            return self.fail(stall.code, stall.message)
        except Exception as error:
            refusal = as_speech_error(error)
            ending = Error(self.started.id, refusal.code, refusal.message)
        self._lease.give_up_seat()
        self._is_input_open = False
        self._emit(ending)
        try:
            await flow.wait_for_reader(lambda: self._is_retired)
        except Stalled as stall:
            self.fail(stall.code, stall.message)

    async def _resolve_voice(self, options: TurnOptions) -> VoicePrompt | None:
        if options.reference is not None:
            return await self._resources.voices.encode(options.reference.audio, options.reference.text)
        if options.description and options.voice == "default":
            return None
        return await self._resources.voices.resolve(options.voice)
