"""The native protocol: a session that does no I/O, and the `/v1/tts` websocket that drives it."""

from typing import Any

import msgspec
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket

from streamtts.link.errors import SpeechError
from streamtts.server.protocol import Protocol
from streamtts.server.protocols.connection import Connection, to_json
from streamtts.server.protocols.multiplexer import Frame, Multiplexer
from streamtts.server.protocols.reading import Base64Audio, parse, salvage
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts_client import messages
from streamtts_client.messages import AUDIO_HEADER, Cancel, End, Error, Flush, Ready, Reference, Rejected, Start, Text


class _Envelope(msgspec.Struct):
    """What can still be read of a message that is not valid as a whole."""

    id: messages.TurnId
    type: str = ""


class _Reference(msgspec.Struct, forbid_unknown_fields=True):
    audio: Base64Audio
    text: str = ""


class _Start(Start, tag="start"):
    """The SDK's message, but for a clip that may be a data URL."""

    reference: _Reference | None = None  # type: ignore[assignment]


_Message: Any = _Start | Text | Flush | End | Cancel


class NativeSession:
    """One client's side of the server. Its frames go to `receive`, and the answers come out of `stream`."""

    def __init__(self, stream: Multiplexer, segments_at_once: int = 1) -> None:
        self._stream = stream
        self._segments_at_once = segments_at_once

    async def greet(self) -> None:
        service = self._stream.service
        info, config, device = service.info, service.config, service.link.description
        limits = msgspec.structs.asdict(config.limits) | msgspec.structs.asdict(config.timeouts)
        limits |= {"turns": device.seats, "queued_turns": device.queued_turns}
        try:
            voices = await service.voices.names()
        except SpeechError as error:
            if error.code == "overloaded":
                raise
            voices = list(device.voices)  # a broken voice directory must not silence the built-in voices
        self._reply(Ready(info.name, info.sample_rate, voices, sorted(info.features), limits, info.word_times))

    def receive(self, frame: Frame) -> None:
        if isinstance(frame, bytes):
            return self._reply(Rejected("invalid_request", "messages must be JSON in text frames"))
        try:
            message = parse(frame, _Message)
        except SpeechError as error:
            return self._refuse(frame, _cause(error))
        if isinstance(message, _Start):
            self._start(message)
        elif turn := self._stream.turns.get(message.id):
            match message:
                case Text():
                    turn.push(message.text)
                case Flush():
                    turn.flush()
                case End():
                    turn.end()
                case Cancel():
                    turn.cancel()

    def _start(self, start: _Start) -> None:
        if start.id in self._stream.turns:
            return self._reply(Rejected("duplicate_id", "a turn with this id is still open", start.id))
        if start.reference and start.voice != "default":
            return self._refuse_turn(start.id, "give `voice` or `reference`, not both")
        fields = msgspec.structs.asdict(start)
        if start.reference:
            fields["reference"] = Reference(start.reference.audio.data, start.reference.text)
        options = TurnOptions(**fields, segments_at_once=1 if start.paced else self._segments_at_once)
        header = AUDIO_HEADER.pack(start.id)

        def render(event: Event) -> Frame:
            return header + event if isinstance(event, bytes) else to_json(event)

        try:
            self._stream.open(start.id, options, render)
        except SpeechError as error:
            self._reply(Error(start.id, error.code, error.message))

    def _refuse(self, frame: str, cause: str) -> None:
        """A `start` with a free id is a turn even if its options are wrong, and so is owed an ending."""
        envelope = salvage(frame, _Envelope)
        if envelope and envelope.type == "start" and envelope.id not in self._stream.turns:
            self._refuse_turn(envelope.id, cause)
        else:
            self._reply(Rejected("invalid_request", cause, envelope.id if envelope else None))

    def _refuse_turn(self, id: int, cause: str) -> None:
        self._stream.report_refusal("invalid_request")
        self._reply(Error(id, "invalid_request", cause))

    def _reply(self, message: messages.ServerMessage) -> None:
        self._stream.send(to_json(message))


def _cause(error: SpeechError) -> str:
    if error.message.endswith("`$.encoding`"):
        return f"`encoding` must be one of {', '.join(messages.SAMPLE_BYTES)}"
    return error.message


async def tts(websocket: WebSocket) -> None:
    connection = Connection(websocket)
    session = NativeSession(connection)
    await connection.run(session.receive, session.greet)


PROTOCOL = Protocol("native", [WebSocketRoute("/v1/tts", tts)], key_header="authorization")
