"""What a caller speaks through, whether the model is behind a socket or in this process."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Mapping

import msgspec

from streamtts_client import messages
from streamtts_client._errors import InvalidRequestError
from streamtts_client._session import Session, Transport
from streamtts_client._turn import Source, Turn
from streamtts_client._voices import Voices


class Client:
    """Made by `connect` or `streamtts.open`. Any number of tasks may speak on it at once."""

    def __init__(self, session: Session, voices: Voices) -> None:
        self.info = session.info
        self.voices = voices
        self._session = session
        self._ids = itertools.count(1)

    def speak(
        self,
        text: Source | None = None,
        *,
        voice: str = "default",
        sample_rate: int | None = None,
        encoding: messages.Encoding = "pcm_s16le",
        speed: float = 1.0,
        seed: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        reference: messages.Reference | None = None,
        description: str = "",
        paced: bool = False,
        logprobs: bool = False,
        volume: float = 1.0,
        language: str | None = None,
        pronunciations: Mapping[str, str] | None = None,
        spell_out: bool = False,
        priority: messages.Priority = "live",
    ) -> Turn:
        """A turn, to be entered with `async with`. Without `text`, feed it through `Turn.send` and `Turn.end`."""
        start = messages.Start(
            id=next(self._ids) % 2**32,
            voice=voice,
            sample_rate=sample_rate,
            encoding=encoding,
            speed=speed,
            seed=seed,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            reference=reference,
            description=description,
            paced=paced,
            logprobs=logprobs,
            volume=volume,
            language=language,
            pronunciations=dict(pronunciations or {}),
            spell_out=spell_out,
            priority=priority,
        )
        # Checked here because JSON would turn NaN into null, which the server reads as "use the default".
        try:
            msgspec.convert(msgspec.structs.asdict(start), messages.Start)
        except msgspec.ValidationError as error:
            raise InvalidRequestError("invalid_request", str(error)) from None
        return Turn(self._session, start, text)


@contextlib.asynccontextmanager
async def attach(transport: Transport, voices: Voices) -> AsyncIterator[Client]:
    """A client on a transport whose first frame is `ready`. Leaving the block closes the transport."""
    session = Session(transport, msgspec.json.decode(await transport.recv(), type=messages.Ready))
    reader = asyncio.create_task(session.read())
    try:
        yield Client(session, voices)
    finally:
        await transport.close()
        await reader
