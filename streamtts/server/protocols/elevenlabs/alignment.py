"""Times for single characters, which ElevenLabs gives in place of words. A word's time is shared out evenly."""

import re
from collections.abc import Iterator

from streamtts.server.protocols.vendors import Output, plain_words
from streamtts.session.audio.containers import Container
from streamtts.session.playout import Event
from streamtts_client.messages import Done, Flushed, Word, Words

# Pipecat reads a body by lines, and its HTTP library refuses a long one.
MAX_PIECE_BYTES = 1 << 15
_SPACES = re.compile(r"\s*")


class Characters:
    """Gathers them until they are taken, each as a `Word` of its own.

    Given the turn's whole text, they spell it exactly, with spaces in place of what is hidden. Otherwise a space
    follows each word, which Pipecat waits for.
    """

    def __init__(self, text: str | None = None) -> None:
        self._text = text
        self._spelled_chars = 0
        self._end_s = 0.0
        self._waiting: list[Word] = []

    def add(self, event: Words) -> None:
        if self._text is None:
            for word in plain_words(event):
                self._spell(word.text, word.start, word.end)
                self._spell(" ", word.end, word.end)
            return
        for word in event.words:
            start = self._text.find(word.text, self._spelled_chars)
            if start >= 0:
                spaces = _SPACES.match(self._text, start + len(word.text))
                assert spaces
                self._spell(_blanked(self._text[self._spelled_chars : start]), self._end_s, word.start)
                self._spell(word.text, word.start, word.end)
                self._spell(spaces[0], word.end, word.end)
                self._spelled_chars = spaces.end()

    def finish(self) -> None:
        """Adds what follows the last word."""
        self._spell(_blanked((self._text or "")[self._spelled_chars :]), self._end_s, self._end_s)

    def take(self) -> list[Word]:
        taken, self._waiting = self._waiting, []
        return taken

    def _spell(self, text: str, start_s: float, end_s: float) -> None:
        step_s = (end_s - start_s) / max(len(text), 1)
        edges = [round(start_s + index * step_s, 3) for index in range(len(text) + 1)]
        self._waiting += map(Word, text, edges, edges[1:])
        self._end_s = end_s


def _blanked(text: str) -> str:
    return re.sub(r"\S", " ", text)


class Pieces:
    """A turn's file in pieces, each with the characters that were timed since the one before."""

    def __init__(self, output: Output, text: str | None = None) -> None:
        self._output = output
        self._characters = Characters(text)
        # Made for the first audio, as an encoder is too large for every idle context to hold one.
        self._container: Container | None = None

    def of(self, event: Event) -> Iterator[tuple[bytes, list[Word]]]:
        audio = b""
        match event:
            case Words():
                self._characters.add(event)
            case bytes():
                self._container = self._container or Container(*self._output)
                audio = self._container.push(event)
            case Done():
                self._characters.finish()
                audio = self._container.finish() if self._container else b""
        for start in range(0, len(audio), MAX_PIECE_BYTES):
            yield audio[start : start + MAX_PIECE_BYTES], self._characters.take()
        if isinstance(event, Flushed | Done) and (characters := self._characters.take()):
            yield b"", characters
