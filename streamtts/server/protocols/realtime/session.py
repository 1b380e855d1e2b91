"""One socket: its settings, the text that waits for a response, and the responses that are open."""

from typing import TypeVar

from cachetools import FIFOCache
from starlette.websockets import WebSocket

from streamtts.link.errors import SpeechError
from streamtts.server.protocols.connection import Connection, Frame
from streamtts.server.protocols.reading import parse, salvage
from streamtts.server.protocols.realtime.fields import (
    ClientEvent,
    Envelope,
    Format,
    Item,
    Settings,
    Voicing,
    not_speech,
)
from streamtts.server.protocols.realtime.response import Response, new_id, server_event
from streamtts.server.protocols.vendors import log_ignored
from streamtts.server.responses import openai_error
from streamtts.session.playout import Event
from streamtts_client.messages import Done, Error

T = TypeVar("T")
# The protocol repeats a response's text in five events, and items wait outside the budget of memory.
MAX_CHARS, MAX_ITEMS = 20_000, 100
# How many finished responses may still be truncated.
REMEMBERED_ITEMS = 256


class _Session:
    def __init__(self, websocket: WebSocket) -> None:
        self.connection = Connection(websocket)
        self._id, self._voicing = new_id("sess"), Voicing(Format("audio/pcm", 24000))
        # By id, the text of each item that no response has read yet.
        self._unread: dict[str, str] = {}
        self._open: dict[str, Response] = {}
        # By item, how many milliseconds were sent.
        self._finished: FIFOCache[str, float] = FIFOCache(REMEMBERED_ITEMS)
        self._tell_settings("session.created")

    def receive(self, frame: Frame) -> None:
        try:
            self._handle(parse(frame, ClientEvent))
        except SpeechError as error:
            event_id = (salvage(frame, Envelope) or Envelope()).event_id
            self._send("error", error=openai_error(error) | {"event_id": event_id})

    def _handle(self, event: ClientEvent) -> None:
        match event.type:
            case "session.update":
                self._voicing = self._under(_required(event.session, "session"))
                self._tell_settings("session.updated")
            case "conversation.item.create":
                self._add(_required(event.item, "item"))
            case "conversation.item.delete":
                item_id = _required(event.item_id, "item_id")
                self._unread.pop(item_id, None)
                self._send("conversation.item.deleted", item_id=item_id)
            case "conversation.item.truncate":
                self._truncate(_required(event.item_id, "item_id"), _required(event.audio_end_ms, "audio_end_ms"))
            case "response.create":
                self._respond(event.response or Settings())
            case "response.cancel":
                self._cancel(event.response_id)
            case _:
                raise not_speech(f"`{event.type[:64]}`")

    def _add(self, item: Item) -> None:
        item_id, text = item.id or new_id("item"), item.text
        if len(self._unread) >= MAX_ITEMS or len(text) + sum(map(len, self._unread.values())) > MAX_CHARS:
            raise SpeechError("too_long", f"at most {MAX_ITEMS} items of {MAX_CHARS} characters in all may wait")
        if item_id in self._unread:
            raise SpeechError("invalid_request", "an item with this `id` is waiting to be read")
        if text:
            self._unread[item_id] = text
        content = [{"type": "output_text" if item.role == "assistant" else "input_text", "text": text}]
        shown = {"id": item_id, "object": "realtime.item", "type": "message", "status": "completed", "role": item.role}
        for kind in ("conversation.item.added", "conversation.item.done"):
            self._send(kind, previous_item_id=None, item=shown | {"content": content})

    def _respond(self, settings: Settings) -> None:
        voicing, service = self._under(settings), self.connection.service
        texts = self._unread.values() if settings.input is None else map(self._text_of, settings.input)
        if not (text := "\n".join(texts)).strip():
            where = "put it in `input`, or in `conversation.item.create` first. `instructions` are never read"
            raise SpeechError("invalid_request", f"there is no text to read: {where}")
        if len(text) > MAX_CHARS + MAX_ITEMS:
            raise SpeechError("too_long", f"a response takes at most {MAX_CHARS} characters")
        describes = "description" in service.info.features
        log_ignored("realtime", voicing, *["delivery"] * (not describes))
        description = voicing.delivery if describes else None
        options = settings.turn_options(
            voicing.format.output, voice=voicing.voice, speed=voicing.speed, description=description
        )
        response = Response(settings, voicing)

        def render(event: Event) -> None:
            for message in response.to(event):
                self.connection.send(message)
            if isinstance(event, Done | Error):
                self._finished[response.item_id] = self._open.pop(response.id).sent_ms

        response.turn = self.connection.open(response.id, options, render)
        self._open[response.id] = response
        if settings.input is None:
            self._unread.clear()
        for message in response.opening():
            self.connection.send(message)
        response.turn.push(text)
        response.turn.end()

    def _text_of(self, item: Item) -> str:
        if item.type != "item_reference":
            return item.text
        if item.id not in self._unread:
            raise SpeechError("invalid_request", "an `item_reference` names no item that is waiting to be read")
        return self._unread[item.id]

    def _cancel(self, response_id: str | None) -> None:
        if not (responses := [each for each in self._open.values() if response_id in (None, each.id)]):
            raise SpeechError("response_cancel_not_active", "no such response is in progress")
        for response in responses:
            response.turn.cancel()

    def _truncate(self, item_id: str, end_ms: int) -> None:
        speaking = next((each for each in self._open.values() if each.item_id == item_id), None)
        if (sent_ms := speaking.sent_ms if speaking else self._finished.get(item_id)) is None:
            raise SpeechError("invalid_request", "`item_id` names no audio that was sent lately")
        if end_ms > sent_ms + 1:
            raise SpeechError("invalid_request", f"`audio_end_ms` is past the {sent_ms:.0f} ms that were sent")
        if speaking:
            speaking.turn.cancel()
        self._send("conversation.item.truncated", item_id=item_id, content_index=0, audio_end_ms=end_ms)

    def _under(self, settings: Settings) -> Voicing:
        return self._voicing.under(settings, self.connection.service.config.limits.description_chars)

    def _tell_settings(self, kind: str) -> None:
        what = {"id": self._id, "object": "realtime.session", "type": "realtime"}
        model = {"model": self.connection.service.info.name, "output_modalities": ["audio"]}
        self._send(kind, session={**what, **model, "audio": self._voicing.shown})

    def _send(self, kind: str, **fields: object) -> None:
        self.connection.send(server_event(kind, **fields))


def _required(value: T | None, field: str) -> T:
    if value is None:
        raise SpeechError("invalid_request", f"this event needs `{field}`")
    return value


async def realtime(websocket: WebSocket) -> None:
    session = _Session(websocket)
    # A browser that offers subprotocols drops a socket that takes none.
    subprotocol = "realtime" if "realtime" in websocket.scope.get("subprotocols", ()) else None
    await session.connection.run(session.receive, subprotocol=subprotocol)
