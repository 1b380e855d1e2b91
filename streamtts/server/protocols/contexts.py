"""The bookkeeping of a vendor's socket, where a turn is called a context and has an id that the client picks."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Generic, Protocol, TypeVar

from msgspec import Meta

from streamtts.link.errors import SpeechError
from streamtts.server.protocols.bodies import silence
from streamtts.server.protocols.connection import Connection
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts.session.turn import Turn
from streamtts_client.messages import Done, Error, Flushed

ContextId = Annotated[str, Meta(max_length=256)] | None
REMEMBERED_FAILURES = 1024
_SENTENCE_END = re.compile(r"\S \S+[.!?][\"'”’)]*\Z")
_TAIL_CHARS = 128


class Replies(Protocol):
    def to(self, event: Event) -> Iterable[str]:
        """A protocol's messages for a context's next event, which is never an `Error`."""


R = TypeVar("R", bound=Replies)


class Context(Generic[R]):
    turn: Turn

    def __init__(self, replies: R, *, unbuffered: bool) -> None:
        self.replies = replies
        # The client is in the middle of a reply, so text for this id would be the rest of it.
        self.more = True
        self.ended = False
        self.owes_audio = False
        self.spoke = False
        # Flushes whose audio is yet to be sent, and whether the context stops after the last of them.
        self.flushes, self.stops_when_flushed = 0, False
        self._unbuffered = unbuffered
        self._ended_sentence = False

    def push(self, text: str) -> None:
        if not text:
            return self.turn.push("")
        if not text.isspace():
            if self.ended:
                raise SpeechError("invalid_request", "text came after the end of the text")
            self.owes_audio = True
        # Pipecat sends whole sentences with no space between them.
        if self._unbuffered:
            self.turn.push(text + " ")
        else:
            self.turn.push(" " + text if self._ended_sentence and text[0].isupper() else text)
            self._ended_sentence = bool(_SENTENCE_END.search(text[-_TAIL_CHARS:]))

    def flush(self) -> None:
        self.flushes += not self.ended
        self.turn.flush()

    def end(self) -> None:
        self.more, self.ended = False, True
        self.turn.end()


class Contexts(Generic[R]):
    """An id may be used again once its context has all its text. The new one is then heard after the old."""

    def __init__(self, connection: Connection, on_error: Callable[[ContextId, SpeechError], None]) -> None:
        self._connection = connection
        self._on_error = on_error
        # Oldest first. A context leaves the moment that it is cancelled or fails.
        self._live: dict[ContextId, list[Context[R]]] = {}
        # Those that failed with text still to come, oldest first. That text must not open them again, mid-reply.
        self._failed: dict[ContextId, None] = {}

    def __iter__(self) -> Iterator[Context[R]]:
        """The newest of each id."""
        return iter([contexts[-1] for contexts in self._live.values()])

    def get(self, context_id: ContextId) -> Context[R] | None:
        return self._live[context_id][-1] if context_id in self._live else None

    def open(self, context_id: ContextId, options: TurnOptions, replies: R) -> Context[R]:
        context = Context(replies, unbuffered=options.text_wait_s == 0)

        def send(event: Event) -> None:
            for message in replies.to(event):
                self._connection.send(message)

        def render(event: Event) -> None:
            if context not in self._live.get(context_id, ()):
                return
            if isinstance(event, Error):
                error = SpeechError(event.code, event.message)
                if context is self.get(context_id):
                    return self.fail(context_id, error, more=context.more and error.code != "idle")
                self._forget(context_id, context)
                return self._on_error(context_id, error)
            if isinstance(event, Done):
                self._forget(context_id, context)
                if context.owes_audio and not context.spoke:
                    send(silence(context.turn.started))
            context.spoke |= isinstance(event, bytes)
            send(event)
            if isinstance(event, Flushed):
                context.flushes -= 1
                if context.stops_when_flushed and not context.flushes:
                    context.turn.cancel()

        # Keyed by the context, since its id may come again before its turn has left the connection.
        context.turn = self._connection.open(context, options, render)
        context.turn.follow(earlier.turn for earlier in self._live.get(context_id, ()))
        self._live.setdefault(context_id, []).append(context)
        return context

    def drops(self, context_id: ContextId, *, more: bool) -> bool:
        """Whether a message is the rest of a context that has failed. The last one frees the id."""
        if context_id not in self._failed:
            return False
        if not more:
            del self._failed[context_id]
        return True

    def cancel(self, context_id: ContextId) -> None:
        """Sends nothing, and nothing more is sent for any context of this id."""
        for context in self._live.pop(context_id, ()):
            context.turn.cancel()

    def fail(self, context_id: ContextId, error: SpeechError, *, more: bool) -> None:
        """Ends the id's newest context, if any, and tells the client. `more` says whether it has more text to send."""
        if context := self.get(context_id):
            self._forget(context_id, context)
            context.turn.fail(error.code, error.message)
        self._failed.pop(context_id, None)
        if more:
            self._failed[context_id] = None
            if len(self._failed) > REMEMBERED_FAILURES:
                del self._failed[next(iter(self._failed))]
        self._on_error(context_id, error)

    def _forget(self, context_id: ContextId, context: Context[R]) -> None:
        self._live[context_id].remove(context)
        if not self._live[context_id]:
            del self._live[context_id]
