"""Packs sentences into pieces: short ones joined, long ones split, with their pauses and the tags in force."""

import copy
from collections import deque

from msgspec import Struct

from streamtts.link.speech import ModelInfo
from streamtts.session.text.boundaries import best_cut
from streamtts.session.text.patterns import Pattern
from streamtts.session.text.sentences import Sentence, has_speech
from streamtts.session.text.tokens import Break, Passage, Rules, Token

# Silence added before speech, at a speed of 1.
PAUSES_S = {Break.NONE: 0.0, Break.SENTENCE: 0.2, Break.LINE: 0.3, Break.PARAGRAPH: 0.6, Break.SECTION: 1.0}
# The most silence that may be asked for between two bits of speech. It comes in steps, to be paced as speech is.
MAX_PAUSE_S = 30.0
_PAUSE_STEP_S = 0.5
# A sentence shorter than this joins its neighbour. In UTF-8, so that a CJK character counts as the syllable it is.
SHORT_BYTES = 24
_MAX_JOINED_TOKENS = 256

_GRAPHEMES = Pattern(r"\X")
# Tags of one kind replace each other: "<|emotion" of <|emotion:awe|>, "<|prosody:pitch" of <|prosody:pitch_low|>.
_TAG_KIND = Pattern(r"[^:]*+(?::[^_]*+(?=_))?")
_SPACING = [(r"^(?:\s|[,;:.]++(?!\S))++|\s++$|\s++(?=[,.;:!?]++(?:\s|$))", ""), (r"\s\s++", " ")]
_TIDY = Rules([(r",(?:\s++,)++", ","), *_SPACING])  # a table's empty cells
# Where several marks have met, a model that reads only letters gets the strongest.
_TIDY_LETTERS = Rules(
    [(r"[,.;:!?](?:\s*+[,.;:!?])++", lambda marks: min(marks[0], key="?!.;:, ".index)), (r"^\W++", ""), *_SPACING]
)


class Written(Struct, frozen=True):
    """One of the caller's words, and what is said for it, from `start` in its piece: "" for a tag or for markup."""

    text: str
    spoken: str
    start: int = 0


class Piece(Struct, frozen=True):
    """A silence of `pause_s`, then a segment. If `spoken` is empty, the model is skipped."""

    spoken: str
    words: tuple[Written, ...]
    pause_s: float = 0.0
    # The voice or manner that the turn's text began by describing.
    description: str = ""
    # The sentence is still arriving. Later pieces repeat this one with more of it, and the last is no draft.
    is_draft: bool = False
    # From here on. None keeps what was.
    speed: float | None = None
    volume: float | None = None

    @property
    def shown(self) -> str:
        """The segment as the model gets it."""
        return f"({self.description}){self.spoken}" if self.description else self.spoken


class Packer:
    def __init__(self, info: ModelInfo, speed: float, *, joins: bool) -> None:
        self.ready: deque[Piece] = deque()
        self._info = info
        self._speed, self._joins = speed, joins
        self._leading_tag = Pattern(info.leading_tags or "(?!)")
        self._leading: dict[str, str] = {}
        self._description = ""
        self._held: Sentence | None = None
        self._has_spoken = False
        self._asked_s: float | None = None  # silence asked for since the last speech

    @property
    def holding(self) -> bool:
        return self._held is not None

    def push(self, sentence: Sentence, *, at_once: bool = False) -> None:
        if self._held and self._may_join(self._held, sentence):
            self._held.tokens += sentence.tokens
        else:
            self.flush()
            self._held = sentence
        last = sentence.tokens[-1]
        may_wait = self._joins and not at_once and self._has_spoken and any(map(has_speech, self._held.tokens))
        if last.ends_segment or not may_wait:
            self.flush()
        if last.pause_s is not None:
            self._pause(last.pause_s)
        elif last.ends_segment:
            self._speed = last.speed or self._speed
            self.ready.append(Piece("", (), speed=last.speed, volume=last.volume))

    def preview(self, sentence: Sentence) -> Piece:
        """What `push` would make of a sentence that fits one segment."""
        packer = copy.copy(self)
        packer._leading = dict(self._leading)
        return packer._piece(deque(sentence.tokens), sentence.opens)

    def foresee(self, chars: int) -> None:
        """The next sentence has this much so far, which may show that the held one need wait no longer."""
        if self._held and chars > 2 * SHORT_BYTES and not _is_short(self._held):
            self.flush()

    def flush(self) -> None:
        if sentence := self._held:
            self._held = None
            limit = self._info.max_segment_chars // 2
            parts = deque(part for token in sentence.tokens for part in _split(token, limit))
            opens = sentence.opens
            while parts:
                self.ready.append(self._piece(parts, opens))
                opens = Break.NONE if self.ready[-1].spoken else opens

    def _may_join(self, held: Sentence, sentence: Sentence) -> bool:
        tokens = held.tokens + sentence.tokens
        chars = sum(len(token.spoken) for token in tokens) + sum(map(len, self._leading.values()))
        return (
            (_is_short(held) or _is_short(sentence))
            and sentence.opens < Break.PARAGRAPH
            and chars <= self._info.max_segment_chars
            and len(tokens) <= _MAX_JOINED_TOKENS
            and not any(map(self._is_leading, sentence.tokens))
        )

    def _pause(self, seconds: float) -> None:
        asked_s = self._asked_s or 0.0
        self._asked_s = min(asked_s + seconds, MAX_PAUSE_S)
        steps, rest_s = divmod(round(self._asked_s - asked_s, 3), _PAUSE_STEP_S)
        self.ready += [Piece("", (), step_s) for step_s in [_PAUSE_STEP_S] * int(steps) + [rest_s] if step_s]

    def _piece(self, waiting: deque[Token], opens: Break) -> Piece:
        prefix = self._repeated_tags(waiting)
        tokens = _take(waiting, self._info.max_segment_chars - len(prefix))
        for token in tokens:
            self._description = token.description or self._description
            if self._is_leading(token):
                self._remember(token.written)
        # A sound such as [laughing] that follows the last sentence is a segment by itself.
        is_sound = self._has_spoken and any(token.is_tag and not self._is_leading(token) for token in tokens)
        if not (is_sound or any(map(has_speech, tokens))):
            return Piece("", tuple(Written(token.written, "") for token in tokens if token.written))

        passage = Passage([token.spoken for token in tokens])
        passage.rewrite(_TIDY_LETTERS if self._info.letters_only else _TIDY)
        words: list[Written] = []
        at = len(prefix)
        for token, part in zip(tokens, passage.parts, strict=True):
            if token.written:
                said = "" if token.is_tag else part.strip()
                words.append(Written(token.written, said, at + len(part) - len(part.lstrip())))
            elif words:
                last = words[-1]
                words[-1] = Written(
                    last.text, (prefix + passage.text)[last.start : at + len(part)].rstrip(), last.start
                )
            at += len(part)
        # A pause that was asked for takes the place of the natural one.
        pause_s = PAUSES_S[opens] / self._speed if self._has_spoken and self._asked_s is None else 0.0
        self._has_spoken, self._asked_s = True, None
        return Piece(prefix + passage.text, tuple(words), pause_s, self._description)

    def _is_leading(self, token: Token) -> bool:
        return token.is_tag and bool(self._leading_tag.fullmatch(token.written))

    def _repeated_tags(self, waiting: deque[Token]) -> str:
        """The tags in force, less those that the next piece replaces at its start."""
        tags = dict(self._leading)
        for token in waiting:
            if has_speech(token):
                break
            if token.is_tag:
                tags.pop(_TAG_KIND.match(token.written)[0], None)
        return "".join(tags.values())

    def _remember(self, tag: str) -> None:
        self._leading[_TAG_KIND.match(tag)[0]] = tag
        while sum(map(len, self._leading.values())) > self._info.max_segment_chars // 2:
            del self._leading[next(iter(self._leading))]


def _is_short(sentence: Sentence) -> bool:
    return sum(len(token.spoken.encode()) for token in sentence.tokens if not token.is_tag) < SHORT_BYTES


def _take(waiting: deque[Token], limit: int) -> list[Token]:
    """Removes as many tokens as a segment should hold."""
    tokens: list[Token] = []
    size = 0
    while waiting and size <= limit * 5 // 4:
        tokens.append(waiting.popleft())
        size += len(tokens[-1].spoken)
    if size > limit:
        count = best_cut([token.spoken.strip() for token in tokens], [len(token.spoken) for token in tokens], limit)
        waiting.extendleft(reversed(tokens[count:]))
        del tokens[count:]
    return tokens


def _split(token: Token, limit: int) -> list[Token]:
    """Parts of at most `limit` characters, cut at a space or else between graphemes. Only the first is `written`."""
    parts = [token]
    while len(spoken := parts[-1].spoken) > limit and not token.is_tag:
        cut = spoken.rfind(" ", 1, limit)
        if cut < 0:
            *_, last = _GRAPHEMES.finditer(spoken, 0, limit + 1)
            cut = last.start() or limit
        parts[-1].spoken = spoken[:cut]
        parts.append(Token(written="", spoken=spoken[cut:]))
    return parts
