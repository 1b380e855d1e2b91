"""One turn: text in, audio out."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Self

from streamtts_client import messages
from streamtts_client._errors import TTSError
from streamtts_client._session import Delivery, Event, Session
from streamtts_client._threads import pull
from streamtts_client._wav import WavWriter

Source = str | Iterable[str] | AsyncIterable[str]


class Turn:
    """Made by `Client.speak`. Entering it starts the turn; leaving before its end cancels it."""

    def __init__(self, session: Session, start: messages.Start, text: Source | None) -> None:
        self.sample_rate = start.sample_rate or session.info.sample_rate
        self.encoding = start.encoding
        self.seed = start.seed
        self.request_id = ""
        # These lists grow as the turn is read, so they keep in step with the audio that the caller has.
        self.words: list[messages.Word] = []
        self.codes: list[list[int]] = []
        self.logprobs: list[list[float]] = []
        self.forced: list[list[bool]] = []
        self.segments: list[int] = []  # for each row of `codes`
        self.segment_texts: dict[int, str] = {}
        self.done: messages.Done | None = None

        self._session = session
        self._start = start
        self._text = text
        self._feeder: asyncio.Task[None] | None = None
        self._events: deque[Event] = deque()
        self._changed = asyncio.Event()
        self._stray = b""
        self._error: Exception | None = None
        self._entered = False
        self._text_ended = False
        self._over = False  # nothing more will be queued

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("a turn can be spoken only once")
        self._entered = True
        try:
            await self._session.open(self._start, self._receive)
        except BaseException:
            await self.cancel()
            raise
        if self._text is not None:
            self._feeder = asyncio.create_task(self._feed(self._text))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cancel()
        if self._feeder:
            await asyncio.wait([self._feeder])

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """The audio, in chunks of whole samples."""
        async for event in self.events():
            if isinstance(event, bytes):
                yield event

    async def events(self) -> AsyncIterator[Event]:
        """The audio and the messages among it, in order. A failure is raised after the audio that preceded it."""
        self._require_entered()
        while self._events or not self._over:
            if not self._events:
                self._changed.clear()
                await self._changed.wait()
                continue
            event = self._events.popleft()
            if isinstance(event, messages.Words):
                self.words += event.words
            elif isinstance(event, messages.Codes):
                self.codes += event.codes
                self.logprobs += event.logprobs
                self.forced += event.forced
                self.segments += [event.segment] * len(event.codes)
                self.segment_texts[event.segment] = event.text
            yield event
        if self._error:
            raise self._error

    async def read(self) -> bytes:
        """The rest of the audio."""
        return b"".join([audio async for audio in self])

    async def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the rest of the audio as a WAV file. If the turn fails, `path` is left as it was."""
        chunks = aiter(self)
        first = await anext(chunks, b"")  # thousands of turns may be queued, too many to have a file open for each
        with WavWriter(path, self.sample_rate, self.encoding) as wav:
            wav.write(first)
            async for audio in chunks:
                wav.write(audio)

    async def send(self, text: str) -> None:
        """Appends text of any length, exactly as given."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        if self._text_ended:
            raise RuntimeError("the turn's text has ended")
        step = self._session.max_text_chars
        for offset in range(0, len(text), step):
            piece = text[offset : offset + step].encode(errors="ignore").decode()  # a token may end in half an emoji
            await self._send(messages.Text(self._start.id, piece))

    async def flush(self) -> None:
        """Has the server speak the text so far without waiting for a boundary. The turn stays open."""
        if not self._text_ended:
            await self._send(messages.Flush(self._start.id))

    async def end(self) -> None:
        """Says that there is no more text. Needed only by a turn that was opened without any."""
        if not self._text_ended:
            self._text_ended = True
            await self._send(messages.End(self._start.id))

    async def cancel(self) -> None:
        """Stops the turn and discards its unread audio; iteration ends at once. Safe to repeat, from any task."""
        self._events.clear()
        await self._abandon(None)

    def _require_entered(self) -> None:
        if not self._entered:
            raise RuntimeError("start the turn first: `async with client.speak(...) as turn`")

    async def _send(self, message: messages.ClientMessage) -> None:
        self._require_entered()
        if self._error:
            raise self._error
        if not self._over:
            await self._session.send(message)

    async def _feed(self, text: Source) -> None:
        try:
            if isinstance(text, str):
                await self.send(text)
            else:
                async for piece in text if isinstance(text, AsyncIterable) else pull(text):
                    await self.send(piece)
                    if self._over:
                        return
            await self.end()
        except Exception as error:  # The text's source failed: whoever reads the turn must hear of it.
            await self._abandon(error)

    async def _abandon(self, error: Exception | None) -> None:
        """Ends the turn on this side, and tells the server."""
        if self._over:
            return
        self._finish(error)
        await self._session.cancel(self._start.id)

    def _finish(self, error: Exception | None) -> None:
        if self._over:
            return
        self._over = True
        self._error = error
        self._changed.set()
        if self._feeder and self._feeder is not asyncio.current_task():
            self._feeder.cancel()

    def _receive(self, message: Delivery) -> None:
        match message:
            case messages.Started():
                self.sample_rate, self.encoding, self.seed = message.sample_rate, message.encoding, message.seed
                self.request_id = message.request_id
            case messages.Done():
                self.done = message
                self._finish(None)
            case TTSError():
                self._finish(message)
            case _ if self._over:
                pass  # It was on its way when the turn was cancelled.
            case bytes():
                audio = self._stray + message
                whole = len(audio) - len(audio) % messages.SAMPLE_BYTES[self.encoding]
                self._stray = audio[whole:]
                if whole:
                    self._events.append(audio[:whole])
            case _:
                self._events.append(message)
        self._changed.set()
