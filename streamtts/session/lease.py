"""What one turn holds of the server: its place among the open turns, a seat while it speaks, and memory."""

import asyncio
from collections.abc import Callable

from streamtts.link.calls import Job, Line
from streamtts.link.errors import SpeechError
from streamtts.link.messages import OpenTurn, TakeSeat
from streamtts.session.budget import BYTES_PER_CHAR, Holding
from streamtts.session.options import TurnOptions
from streamtts.session.resources import Resources

# What it takes to hold a pronunciation, or a flush and the text that it cuts off, besides the characters.
BYTES_PER_ENTRY = 256


class Lease:
    """Whatever it cannot get is a SpeechError."""

    def __init__(self, resources: Resources, options: TurnOptions) -> None:
        self.chars = 0
        self.queue_s = 0.0
        # Of the last seat.
        self.device_index: int | None = None
        self.unsent = Holding(resources.unsent, options.key_name)
        self._resources, self._key_name, self._is_background = resources, options.key_name, options.is_background
        self._is_sequel = options.is_sequel
        self._place: Job | None = None
        self._seat: Job | None = None
        self._device: Line | None = None
        self._clip_bytes = len(options.reference.audio) if options.reference else 0
        self._voice = f"a clip of {self._clip_bytes} bytes" if options.reference else options.voice[:64]
        entries = options.pronunciations.items()
        lexicon_bytes = sum(BYTES_PER_ENTRY + BYTES_PER_CHAR * len(written + spoken) for written, spoken in entries)
        self._input = Holding(resources.input, options.key_name)
        self._input.resize(self._clip_bytes + lexicon_bytes)

    async def take_place(self, meanwhile: Callable[[], object], *, with_seat: bool) -> None:
        """Each answer takes half a millisecond, so a turn that is about to speak asks for its seat at the same time."""
        self._place = self._resources.link.parent.call(OpenTurn(self._key_name, self._is_background or self._is_sequel))
        if with_seat:
            self._seat = self._ask_for_seat(resuming=self._is_sequel)
            await asyncio.sleep(0)  # the calls leave
            meanwhile()
        await self._place.next_event()

    async def take_seat(self, *, resuming: bool) -> Line:
        """Returns the device to speak on. A seat on one that is leaving, or lost, is exchanged for another."""
        while not (self._device and self._device.is_serving):
            if self._device:
                self.give_up_seat()
                resuming = True
            self._seat, asked_at_s = self._seat or self._ask_for_seat(resuming=resuming), self._resources.now_s()
            try:
                self.device_index = index = (await self._seat.next_event()).device
            finally:
                self.queue_s += self._resources.now_s() - asked_at_s
            self._device = self._resources.link.devices[index]
        return self._device

    def give_up_seat(self) -> None:
        if self._seat:
            self._seat.cancel()
        self._seat = self._device = None

    def add_text(self, chars: int, *, is_mark: bool) -> None:
        self.chars += chars
        if self.chars > (limit := self._resources.config.limits.text_chars):
            raise SpeechError("too_long", f"a turn takes at most {limit} characters (limits.text_chars)")
        self._input.grow(chars * (BYTES_PER_ENTRY if is_mark else BYTES_PER_CHAR))

    def drop_clip(self) -> None:
        self._input.grow(-self._clip_bytes)

    def release(self) -> None:
        self._input.resize(0)
        self.unsent.resize(0)
        self.give_up_seat()
        if self._place:
            self._place.cancel()

    def _ask_for_seat(self, *, resuming: bool) -> Job:
        return self._resources.link.parent.call(TakeSeat(self._key_name, resuming, self._voice, self._is_background))
