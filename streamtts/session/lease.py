"""What one turn holds of the server: its place among the open turns, a seat while it speaks, and memory."""

import asyncio
from collections.abc import Callable

from streamtts.link.client import Job
from streamtts.link.errors import SpeechError
from streamtts.session.budget import BYTES_PER_CHAR, Holding
from streamtts.session.options import TurnOptions
from streamtts.session.resources import Resources

# What it takes to hold and index a pronunciation, besides the characters.
BYTES_PER_ENTRY = 256


class Lease:
    """Whatever it cannot get is a SpeechError."""

    def __init__(self, resources: Resources, options: TurnOptions) -> None:
        self.chars = 0
        self.unsent = Holding(resources.unsent)
        self._link, self._key_name, self._max_chars = (
            resources.link,
            options.key_name,
            resources.config.limits.text_chars,
        )
        self._place: Job | None = None
        self._seat: Job | None = None
        self._is_seated = False
        self._clip_bytes = len(options.reference.audio) if options.reference else 0
        entries = options.pronunciations.items()
        lexicon_bytes = sum(BYTES_PER_ENTRY + BYTES_PER_CHAR * len(written + spoken) for written, spoken in entries)
        self._input = Holding(resources.input)
        self._input.resize(self._clip_bytes + lexicon_bytes)

    async def take_place(self, meanwhile: Callable[[], object], *, with_seat: bool) -> None:
        """Each answer takes half a millisecond, so a turn that is about to speak asks for its seat at the same time."""
        self._place = self._link.open_turn()
        if with_seat:
            self._seat = self._link.take_seat(self._key_name, resuming=False)
            await asyncio.sleep(0)  # the calls leave
            meanwhile()
        await self._place.next_event()

    async def take_seat(self, *, resuming: bool) -> None:
        if not self._is_seated:
            self._seat = self._seat or self._link.take_seat(self._key_name, resuming=resuming)
            await self._seat.next_event()
            self._is_seated = True

    def give_up_seat(self) -> None:
        if self._seat:
            self._seat.cancel()
        self._seat, self._is_seated = None, False

    def add_text(self, chars: int) -> None:
        self.chars += chars
        if self.chars > self._max_chars:
            raise SpeechError("too_long", f"a turn takes at most {self._max_chars} characters (limits.text_chars)")
        self._input.grow(BYTES_PER_CHAR * chars)

    def drop_clip(self) -> None:
        self._input.grow(-self._clip_bytes)

    def release(self) -> None:
        self._input.resize(0)
        self.unsent.resize(0)
        self.give_up_seat()
        if self._place:
            self._place.cancel()
