"""From a stream of text to the segments that a model speaks one at a time: the passes, in order.

lexer (with markup) -> pronunciations -> sentences (with cleanup and spelling) -> packing
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from streamtts.link.speech import ModelInfo
from streamtts.session.options import TurnOptions
from streamtts.session.text.languages import primary
from streamtts.session.text.lexer import Halt, Lexer
from streamtts.session.text.markup import Markup
from streamtts.session.text.packing import Packer, Piece, Written
from streamtts.session.text.pronunciations import Lexicon, Pronouncer
from streamtts.session.text.sentences import Sentences
from streamtts.session.text.tokens import Token

__all__ = ["Piece", "Segmenter", "Written", "pieces"]

# One call reads about this many characters, counting a few more for each token: enough for a first segment.
WORK_CHARS = 300
_TOKEN_CHARS = 6


class Segmenter:
    """`lexicon` holds the config's pronunciations. The turn's own come before them.

    With `live`, every sentence is cut as it would be after a `draft`, so that no cut depends on when the text came.
    """

    def __init__(
        self, info: ModelInfo, options: TurnOptions | None = None, lexicon: Lexicon | None = None, *, live: bool = False
    ) -> None:
        options = options or TurnOptions()
        language = primary(options.language)
        markup = Markup(info, english=language in ("", "en"))
        self._lexer = Lexer(markup, may_describe=info.opening_description and not options.description)
        self._pronouncer = Pronouncer(Lexicon(options.pronunciations), lexicon or Lexicon({}))
        self._sentences = Sentences(info, language, spell_out=options.spell_out, live=live)
        self._packer = Packer(info, options.speed, joins=info.joins_short_sentences and not live)
        self._has_draft = False

    def push(self, text: str) -> None:
        self._lexer.push(text)

    def flush(self) -> None:
        """Ends a segment after the text pushed so far. More text may follow."""
        self._lexer.push(Halt.FLUSH)

    def end(self) -> None:
        self._lexer.push(Halt.END)

    def stall(self, *, hold_word: bool) -> None:
        """The text has stopped coming. Like `cut`, but an open tag waits, and so may an unfinished word."""
        holds = self._lexer.in_tag or (hold_word and self._lexer.in_word)
        self._lexer.push(Halt.STALL if holds else Halt.CUT)

    def cut(self) -> None:
        """Gives up waiting for a boundary."""
        self._lexer.push(Halt.CUT)

    def release(self) -> None:
        """Gives up the wait for a neighbour that `holding` tells of."""
        self._packer.flush()

    @property
    def holding(self) -> bool:
        """A whole sentence is waiting to see whether it and the next should be one segment."""
        return self._packer.holding

    @property
    def pending(self) -> bool:
        packer = self._packer
        return bool(packer.ready or packer.holding or self._sentences.tokens or self._pronouncer.held) or (
            self._lexer.pending
        )

    def pop(self) -> Piece | None:
        """The next piece, or None if that needs more text. An empty piece means that the call has done its share of
        work, and should be made again. Raises SpeechError("unsupported_text") for a word that the model cannot read.
        """
        work = 0
        while not self._packer.ready:
            if work >= WORK_CHARS:
                return Piece("", ())
            item = self._lexer.next()
            if item is None:
                return None
            if isinstance(item, Halt):
                self._halt(item)
                work += _TOKEN_CHARS
            elif item.written:
                self._gather(self._pronouncer.push(item))
                work += _TOKEN_CHARS + len(item.written)
            else:
                work = WORK_CHARS
        return self._packer.ready.popleft()

    def draft(self) -> Piece | None:
        """The start of the next piece, as far as no later text can change it. Call it only after `pop` gave None.

        That piece is then neither cut any earlier nor joined to another. A space at the end of `spoken` says that its
        last word is whole.
        """
        if self._packer.holding or not (drafted := self._sentences.draft()):
            return None
        sentence, is_latest = drafted
        piece, self._sentences.is_live, self._has_draft = self._packer.preview(sentence), True, True
        is_spaced = is_latest and self._lexer.has_gap and not self._pronouncer.held and piece.spoken[-1:].isalnum()
        return replace(piece, spoken=piece.spoken + " " * is_spaced, is_draft=True)

    def _gather(self, tokens: list[Token]) -> None:
        for token in tokens:
            self._sentences.push(token)
        while self._sentences.ready:
            self._packer.push(self._sentences.ready.popleft(), at_once=self._has_draft)
            self._has_draft = False
        if self._packer.holding and self._sentences.has_speech:
            self._packer.foresee(self._sentences.chars)

    def _halt(self, halt: Halt) -> None:
        self._gather(self._pronouncer.flush())
        # Tags that have no words yet wait for them, unless the caller has said that none will come.
        if self._sentences.has_speech or halt in (Halt.FLUSH, Halt.END):
            self._sentences.flush()
            self._gather([])
        self._packer.flush()


def pieces(
    text: str, info: ModelInfo, options: TurnOptions | None = None, pronunciations: Mapping[str, str] | None = None
) -> Iterator[Piece]:
    """The pieces of a whole text. `pronunciations` are the config's."""
    segmenter = Segmenter(info, options, Lexicon(pronunciations or {}))
    segmenter.push(text)
    segmenter.end()
    return (piece for piece in iter(segmenter.pop, None) if piece.words or piece.spoken or piece.pause_s)
