"""What a caller speaks through, whether the model is behind a socket or in this process."""

import abc
import itertools
from collections.abc import Mapping

import msgspec

from streamtts_client import messages
from streamtts_client._errors import InvalidRequestError
from streamtts_client._turn import Source, Turn
from streamtts_client._voices import Voices


class Client(abc.ABC):
    """Made by `connect` or `streamtts.open`. Any number of tasks may speak on it at once."""

    # Small enough that one turn's long text does not hold up another's cancel.
    _max_text_chars = 8192

    def __init__(self, info: messages.Ready, voices: Voices) -> None:
        self.info = info
        self.voices = voices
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
        )
        # Checked here because JSON would turn NaN into null, which the server reads as "use the default".
        try:
            msgspec.convert(msgspec.structs.asdict(start), messages.Start)
        except msgspec.ValidationError as error:
            raise InvalidRequestError("invalid_request", str(error)) from None
        return Turn(self, start, text)

    @abc.abstractmethod
    async def _open(self, start: messages.Start, turn: Turn) -> None:
        """Starts a turn, whose messages and audio then go to `turn._receive`."""

    @abc.abstractmethod
    async def _send(self, message: messages.ClientMessage) -> None: ...
