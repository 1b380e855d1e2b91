"""The `/v1/tts` websocket."""

import msgspec
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket

from streamtts.contract.options import TurnOptions
from streamtts.contract.speech import SpeechError
from streamtts.server.protocols.connection import Connection, Frame
from streamtts.server.protocols.mending import mend
from streamtts.session.playout import Event
from streamtts.session.service import Service
from streamtts_client import messages
from streamtts_client.messages import AUDIO_HEADER, Cancel, End, Error, Flush, Ready, Rejected, Start, Text


class _Envelope(msgspec.Struct):
    """What can still be read of a message that is not valid as a whole."""

    id: messages.TurnId
    type: str = ""


_decode = msgspec.json.Decoder(messages.ClientMessage).decode
_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_encode = msgspec.json.Encoder().encode


def _json(message: messages.ServerMessage) -> str:
    return _encode(message).decode()


async def tts(websocket: WebSocket) -> None:
    connection = Connection(websocket, "native")
    connection.send(_json(await _ready(connection.service)))
    await connection.run(lambda frame: _handle(connection, frame))


async def _ready(service: Service) -> Ready:
    info, config, device = service.info, service.config, service.link.description
    limits = msgspec.structs.asdict(config.limits) | msgspec.structs.asdict(config.timeouts)
    limits |= {"turns": device.seats, "queued_turns": device.queued_turns}
    voices = await service.voices.names()
    return Ready(info.name, info.sample_rate, voices, sorted(info.features), limits, info.word_times)


def _handle(connection: Connection, frame: Frame, *, mended: bool = False) -> None:
    if isinstance(frame, bytes):
        connection.send(_json(Rejected("invalid_request", "messages must be JSON in text frames")))
        return
    try:
        message = _decode(frame)
    except (msgspec.DecodeError, RecursionError) as error:
        if not mended and not isinstance(error, msgspec.ValidationError) and (valid := mend(frame)):
            _handle(connection, valid, mended=True)
        else:
            connection.send(_json(_refusal(connection, frame, _cause(error))))
        return
    if isinstance(message, Start):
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


def _cause(error: Exception) -> str:
    if str(error).endswith("`$.encoding`"):
        return f"`encoding` must be one of {', '.join(messages.SAMPLE_BYTES)}"
    return str(error)[:200]


def _refusal(connection: Connection, frame: str, cause: str) -> Error | Rejected:
    """A `start` with a free id is a turn even if its options are wrong, and so is owed an ending."""
    try:
        envelope = _decode_envelope(frame)
    except (msgspec.DecodeError, RecursionError):
        return Rejected("invalid_request", cause)
    if envelope.type == "start" and envelope.id not in connection.turns:
        connection.report_refusal("invalid_request")
        return Error(envelope.id, "invalid_request", cause)
    return Rejected("invalid_request", cause, envelope.id)


def _start(connection: Connection, start: Start) -> None:
    if start.id in connection.turns:
        connection.send(_json(Rejected("duplicate_id", "a turn with this id is still open", start.id)))
        return
    if start.reference and start.voice != "default":
        connection.report_refusal("invalid_request")
        connection.send(_json(Error(start.id, "invalid_request", "give `voice` or `reference`, not both")))
        return
    header = AUDIO_HEADER.pack(start.id)

    def render(event: Event) -> Frame:
        return header + event if isinstance(event, bytes) else _json(event)

    try:
        connection.open(start.id, TurnOptions(**msgspec.structs.asdict(start)), render)
    except SpeechError as error:
        connection.send(_json(Error(start.id, error.code, error.message)))


routes: list[BaseRoute] = [WebSocketRoute("/v1/tts", tts)]
