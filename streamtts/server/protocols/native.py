"""The `/v1/tts` websocket."""

from typing import Any

import msgspec
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket

from streamtts.link.errors import SpeechError
from streamtts.server.protocol import Protocol
from streamtts.server.protocols.connection import Connection, Frame, to_json
from streamtts.server.protocols.reading import Base64Audio, parse, salvage
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts.session.service import Service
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


async def tts(websocket: WebSocket) -> None:
    connection = Connection(websocket)
    connection.send(to_json(await ready(connection.service)))
    await connection.run(lambda frame: _handle(connection, frame))


async def ready(service: Service) -> Ready:
    info, config, device = service.info, service.config, service.link.description
    limits = msgspec.structs.asdict(config.limits) | msgspec.structs.asdict(config.timeouts)
    limits |= {"turns": device.seats, "queued_turns": device.queued_turns}
    voices = await service.voices.names()
    return Ready(info.name, info.sample_rate, voices, sorted(info.features), limits, info.word_times)


def _handle(connection: Connection, frame: Frame) -> None:
    if isinstance(frame, bytes):
        connection.send(to_json(Rejected("invalid_request", "messages must be JSON in text frames")))
        return
    try:
        message = parse(frame, _Message)
    except SpeechError as error:
        connection.send(to_json(_refusal(connection, frame, _cause(error))))
        return
    if isinstance(message, _Start):
        _start(connection, message)
    elif turn := connection.turns.get(message.id):
        match message:
            case Text():
                turn.push(message.text)
            case Flush():
                turn.flush()
            case End():
                turn.end()
            case Cancel():
                turn.cancel()


def _cause(error: SpeechError) -> str:
    if error.message.endswith("`$.encoding`"):
        return f"`encoding` must be one of {', '.join(messages.SAMPLE_BYTES)}"
    return error.message


def _refusal(connection: Connection, frame: str, cause: str) -> Error | Rejected:
    """A `start` with a free id is a turn even if its options are wrong, and so is owed an ending."""
    envelope = salvage(frame, _Envelope)
    if envelope is None:
        return Rejected("invalid_request", cause)
    if envelope.type == "start" and envelope.id not in connection.turns:
        connection.report_refusal("invalid_request")
        return Error(envelope.id, "invalid_request", cause)
    return Rejected("invalid_request", cause, envelope.id)


def _start(connection: Connection, start: _Start) -> None:
    if start.id in connection.turns:
        connection.send(to_json(Rejected("duplicate_id", "a turn with this id is still open", start.id)))
        return
    if start.reference and start.voice != "default":
        connection.report_refusal("invalid_request")
        connection.send(to_json(Error(start.id, "invalid_request", "give `voice` or `reference`, not both")))
        return
    fields = msgspec.structs.asdict(start)
    if start.reference:
        fields["reference"] = Reference(start.reference.audio.data, start.reference.text)
    options = TurnOptions(**fields)
    header = AUDIO_HEADER.pack(start.id)

    def render(event: Event) -> Frame:
        return header + event if isinstance(event, bytes) else to_json(event)

    try:
        connection.open(start.id, options, render)
    except SpeechError as error:
        connection.send(to_json(Error(start.id, error.code, error.message)))


PROTOCOL = Protocol("native", [WebSocketRoute("/v1/tts", tts)], key_header="authorization")
