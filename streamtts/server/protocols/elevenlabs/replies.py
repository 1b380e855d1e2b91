"""A context's messages on a socket."""

from collections.abc import Callable, Iterator

from streamtts.server.protocols.connection import to_json
from streamtts.server.protocols.contexts import ContextId
from streamtts.server.protocols.elevenlabs.alignment import Characters, Pieces
from streamtts.server.protocols.vendors import Output
from streamtts.session.playout import Event
from streamtts_client.messages import SAMPLE_BYTES, Done, Flushed, Word, Words

# An alignment may count from this much before its audio.
LAG_S = 0.05


class Replies:
    """With `by_chunk`, an alignment counts from its message's audio, as ElevenLabs' SDK says.

    Pipecat counts from the end of the alignment before. So the audio is cut there, to make the two the same.
    """

    def __init__(self, context_id: ContextId, output: Output, on_done: Callable[[], None], *, by_chunk: bool) -> None:
        self._id, self._output, self._on_done, self._by_chunk = context_id, output, on_done, by_chunk
        self._pieces, self._characters = Pieces(output), Characters()
        self._sent_s = self._aligned_s = 0.0

    def to(self, event: Event) -> Iterator[str]:
        match event:
            case Words():
                self._characters.add(event)
            case bytes():
                yield from self._audio(event, self._characters.take())
            case Flushed() | Done():
                yield from self._messages(event, self._characters.take())
        if isinstance(event, Done):
            yield self.final(event.reason)
            self._on_done()

    def final(self, reason: str) -> str:
        """A message of its own, since Pipecat drops audio that comes with it."""
        empty = dict.fromkeys(("audio", "alignment", "normalizedAlignment"))
        return to_json({**empty, "isFinal": True, "reason": reason, "contextId": self._id})

    def _audio(self, audio: bytes, characters: list[Word]) -> Iterator[str]:
        rate, width = self._output.sample_rate, SAMPLE_BYTES[self._output.encoding]
        start_s, self._sent_s = self._sent_s, self._sent_s + len(audio) / width / rate
        if characters and self._by_chunk:
            if start_s - self._aligned_s > LAG_S:  # a pause, which Pipecat must be told of
                if not self._aligned_s:  # it drops a context's first space
                    yield self._message(b"", [Word(" ", 0, 0)])
                yield self._message(b"", [Word(" ", self._aligned_s, start_s)])
            elif (cut := round((self._aligned_s - start_s) * rate) * width) > 0:
                yield from self._messages(audio[:cut], [])
                audio = audio[cut:]
            characters[-1] = Word(" ", characters[-1].start, max(characters[-1].end, self._sent_s))
        yield from self._messages(audio, characters)

    def _messages(self, event: Event, characters: list[Word]) -> Iterator[str]:
        for audio, _ in self._pieces.of(event):
            yield self._message(audio, characters)
            characters = []
        if characters:
            yield self._message(b"", characters)

    def _message(self, audio: bytes, characters: list[Word]) -> str:
        alignment = None
        if characters:
            since_ms = round(self._aligned_s * 1000) if self._by_chunk else 0
            edges_ms = [(round(character.start * 1000), round(character.end * 1000)) for character in characters]
            alignment = {
                "chars": [character.text for character in characters],
                "charStartTimesMs": [max(start_ms - since_ms, 0) for start_ms, _ in edges_ms],
                "charDurationsMs": [end_ms - start_ms for start_ms, end_ms in edges_ms],
            }
            self._aligned_s = characters[-1].end
        times = {"alignment": alignment, "normalizedAlignment": alignment}
        return to_json({"audio": audio, "isFinal": None, **times, "contextId": self._id})
