"""The bookkeeping of a vendor's socket, where a turn is called a context and has an id that the client picks."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Generic, Protocol, TypeVar

from msgspec import Meta

from streamtts.link.errors import SpeechError
from streamtts.server.protocols.bodies import silence
from streamtts.server.protocols.connection import Connection
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts.session.turn import Turn
from streamtts_client.messages import Done, Error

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
        self._unbuffered = unbuffered
        self._ended_sentence = False

    def push(self, text: str) -> None:
        if not text:
            return
        if not text.isspace():
            if self.ended:
                raise SpeechError("invalid_request", "text came after `continue: false` or a close: use a new context")
            self.owes_audio = True
        # Pipecat sends whole sentences with no space between them.
        if self._unbuffered:
            self.turn.push(text + " ")
        else:
            self.turn.push(" " + text if self._ended_sentence and text[0].isupper() else text)
            self._ended_sentence = bool(_SENTENCE_END.search(text[-_TAIL_CHARS:]))

    def end(self) -> None:
        self.more, self.ended = False, True
        self.turn.end()


class Contexts(Generic[R]):
    """A context leaves `live` the moment that it is cancelled or fails, so the next message may use its id again."""

    def __init__(self, connection: Connection, on_error: Callable[[ContextId, SpeechError], None]) -> None:
        self.live: dict[ContextId, Context[R]] = {}
        self._connection = connection
        self._on_error = on_error
        # Those that failed with text still to come, oldest first. That text must not open them again, mid-reply.
        self._failed: dict[ContextId, None] = {}

    def open(self, context_id: ContextId, options: TurnOptions, replies: R) -> Context[R]:
        context = Context(replies, unbuffered=options.text_wait_s == 0)

        def send(event: Event) -> None:
            for message in replies.to(event):
                self._connection.send(message)

        def render(event: Event) -> None:
            if self.live.get(context_id) is not context:
                return
            if isinstance(event, Error):
                return self.fail(context_id, SpeechError(event.code, event.message), more=context.more)
            if isinstance(event, Done):
                del self.live[context_id]
                if context.owes_audio and not context.spoke:
                    send(silence(context.turn.started))
            context.spoke |= isinstance(event, bytes)
            send(event)

        # Keyed by the context, since its id may come again before its turn has left the connection.
        context.turn = self._connection.open(context, options, render)
        self.live[context_id] = context
        return context

    def drops(self, context_id: ContextId, *, more: bool) -> bool:
        """Whether a message is the rest of a context that has failed. The last one frees the id."""
        if context_id not in self._failed:
            return False
        if not more:
            del self._failed[context_id]
        return True

    def cancel(self, context_id: ContextId) -> None:
        """Sends nothing, and nothing more is sent for the context."""
        if context := self.live.pop(context_id, None):
            context.turn.cancel()

    def fail(self, context_id: ContextId, error: SpeechError, *, more: bool) -> None:
        """Ends the context, if it is live, and tells the client. `more` says whether it has more text to send."""
        if context := self.live.pop(context_id, None):
            context.turn.fail(error.code, error.message)
        self._failed.pop(context_id, None)
        if more:
            self._failed[context_id] = None
            if len(self._failed) > REMEMBERED_FAILURES:
                del self._failed[next(iter(self._failed))]
        self._on_error(context_id, error)
