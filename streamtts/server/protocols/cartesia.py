"""Cartesia's `/tts/websocket` and `/tts/bytes`. A context is a turn."""

import asyncio
import re
import uuid
from typing import Annotated

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from streamtts.audio.containers import MEDIA_TYPES, MP3_RATES, Format, contain
from streamtts.contract.options import TurnOptions
from streamtts.contract.speech import SpeechError
from streamtts.server.protocols.connection import Connection, Frame
from streamtts.server.protocols.vendors import VendorRequest, audio_of, one_of, parse, silence, speak
from streamtts.server.responses import STATUS, TurnResponse
from streamtts.session.playout import Event
from streamtts.session.service import Service
from streamtts_client.messages import Done, Error, Flushed, SampleRate, Speed, Word, Words

ENCODINGS = {"pcm_s16le": "pcm_s16le", "pcm_f32le": "pcm_f32le", "pcm_mulaw": "mulaw", "pcm_alaw": "alaw"}
CONTAINERS: dict[str, Format] = {"raw": "pcm", "wav": "wav", "mp3": "mp3"}
HEARTBEAT_S = 3.0
REMEMBERED_FAILURES = 1024

_TAG_BODY = r"(?:spell|break|emotion|speed|volume)\b[^<>]{0,100}"
_TAG = re.compile(rf"</?{_TAG_BODY}>")
_OPEN_TAG = re.compile(rf"</?(?:[a-z]{{0,6}}|{_TAG_BODY})\Z")
_SENTENCE_END = re.compile(r"\S \S+[.!?][\"'”’)]*\Z")
_TAIL_CHARS = 128


class _OutputFormat(msgspec.Struct):
    sample_rate: SampleRate
    container: str | None = None
    encoding: str | None = None
    bit_rate: Annotated[int, msgspec.Meta(ge=32_000, le=320_000)] | None = None


class _GenerationConfig(msgspec.Struct):
    speed: Speed | None = None


class _Generation(VendorRequest, kw_only=True):
    transcript: str | None = None
    output_format: _OutputFormat
    generation_config: _GenerationConfig | None = None
    add_timestamps: bool | None = None
    max_buffer_delay_ms: Annotated[int, msgspec.Meta(ge=0, le=5000)] | None = None

    def options(self, *, paced: bool = False) -> TurnOptions:
        output = self.output_format
        encoding = ENCODINGS[one_of("output_format.encoding", output.encoding or "pcm_s16le", ENCODINGS)]
        speed = self.generation_config and self.generation_config.speed
        return self.turn_options(
            sample_rate=output.sample_rate,
            encoding=encoding,
            speed=speed or 1.0,
            paced=paced,
            word_times=bool(self.add_timestamps),
            text_wait_s=None if self.max_buffer_delay_ms is None else self.max_buffer_delay_ms / 1000,
        )


class _Envelope(msgspec.Struct):
    """What can still be read of a message that is not valid as a whole."""

    context_id: Annotated[str, msgspec.Meta(max_length=256)] | None = None
    more: object = msgspec.field(default=None, name="continue")


class _Input(_Envelope):
    """All that is read of a context's later messages. They repeat its settings, and not always faithfully."""

    transcript: str | None = None
    more: bool | None = msgspec.field(default=None, name="continue")
    flush: bool | None = None
    cancel: bool | None = None


def _without_tags(service: Service, text: str) -> str:
    if len(text) > service.config.limits.text_chars:
        return text  # for the turn to refuse
    return _TAG.sub(lambda tag: "" if "spell" in tag[0] else " ", text)


async def tts_bytes(request: Request) -> Response:
    service: Service = request.app.state.service
    body = parse(await request.body(), _Generation)
    output, options = body.output_format, body.options()
    format = CONTAINERS[one_of("output_format.container", output.container or "raw", CONTAINERS)]
    if format == "mp3":
        one_of("output_format.sample_rate", output.sample_rate, MP3_RATES)
        options = msgspec.structs.replace(options, encoding="pcm_s16le")
    turn = speak(service, options, "cartesia", "transcript", _without_tags(service, body.transcript or ""))
    file = contain(audio_of(turn), format, output.sample_rate, options.encoding, output.bit_rate or 128_000)
    return TurnResponse(turn, file, MEDIA_TYPES[format])


def _message(kind: str, context_id: str | None, status_code: int = 206, **fields: object) -> str:
    # An error is not `done`, or LiveKit would take it for a normal end.
    head = {"type": kind, "context_id": context_id, "status_code": status_code, "done": kind == "done"}
    return msgspec.json.encode(head | fields).decode()


def _error(context_id: str | None, code: str, message: str) -> str:
    title = code.replace("_", " ").capitalize()
    return _message("error", context_id, STATUS.get(code, 400), error_code=code, title=title, message=message)


class _Context:
    def __init__(self, socket: "_Socket", context_id: str, settings: _Generation) -> None:
        one_of("output_format.container", settings.output_format.container or "raw", ["raw"])
        self._socket = socket
        self._id = context_id
        self._unbuffered = settings.max_buffer_delay_ms == 0
        self._open_tag = ""
        self._ended_sentence = False
        self._input_open = True
        self._owes_audio = False
        self._spoke = False
        self._flush_id = 1
        # Keyed by itself, since a cancelled context's id may come again before its turn has left the connection.
        self.turn = socket.connection.open(self, settings.options(paced=socket.paced), self._render)

    def feed(self, message: _Input) -> None:
        transcript = message.transcript or ""
        has_text = bool(transcript) and not transcript.isspace()
        if has_text and not self._input_open:
            self.turn.fail("invalid_request", "text came after `continue: false`: use a new `context_id`")
        self._owes_audio |= has_text
        self.turn.push(self._text(transcript, may_grow=bool(message.more and not message.flush)))
        if message.flush:
            self.turn.flush()
        if not message.more:
            self._input_open = False
            self.turn.end()

    def timestamps(self, words: list[Word]) -> str:
        times = {
            "words": [word.text for word in words],
            "start": [word.start for word in words],
            "end": [word.end for word in words],
        }
        return _message("timestamps", self._id, word_timestamps=times, flush_id=self._flush_id)

    def _text(self, transcript: str, *, may_grow: bool) -> str:
        text = self._open_tag + transcript
        open_tag = _OPEN_TAG.search(text[-_TAIL_CHARS:]) if may_grow else None
        self._open_tag = open_tag[0] if open_tag else ""
        text = _without_tags(self._socket.connection.service, text.removesuffix(self._open_tag))
        # Pipecat sends whole sentences with no space between them.
        if self._unbuffered:
            return text and text + " "
        gap = " " if self._ended_sentence and text[:1].isupper() else ""
        self._ended_sentence = bool(_SENTENCE_END.search(text[-_TAIL_CHARS:]))
        return gap + text

    def _chunk(self, audio: bytes) -> str:
        return _message("chunk", self._id, data=audio, step_time=0.0, flush_id=self._flush_id)

    def _render(self, event: Event) -> Frame | None:
        match event:
            case bytes():
                self._spoke = True
                return self._chunk(event)
            case Words():
                return self.timestamps(event.words)
            case Flushed():
                self._flush_id += 1
                return _message("flush_done", self._id, flush_done=True, flush_id=self._flush_id - 1)
            # A cancelled context gets no ending: Cartesia's SDK would hand it to the next one, which would stop there.
            case Done() | Error() if self._socket.contexts.get(self._id) is not self:
                return None
            case Done():
                del self._socket.contexts[self._id]
                if self._owes_audio and not self._spoke:
                    self._socket.connection.send(self._chunk(silence(self.turn.started)))
                self._socket.connection.send(_message("done", self._id, 200, reason=event.reason))
            case Error():
                del self._socket.contexts[self._id]
                self._socket.report(self._id, event.code, event.message, more=self._input_open)
        return None


class _Socket:
    def __init__(self, websocket: WebSocket) -> None:
        self.connection = Connection(websocket, "cartesia")
        self.contexts: dict[str, _Context] = {}
        # LiveKit stops listening without a cancel, so only pacing bounds the work wasted on an interrupted turn.
        self.paced = "livekit" in websocket.headers.get("user-agent", "").lower()
        # Contexts that failed with text still to come, oldest first. That text must not open them again, mid-reply.
        self._failed: dict[str | None, None] = {}

    def handle(self, frame: Frame) -> None:
        try:
            message = parse(frame, _Input)
        except SpeechError as error:
            return self._refuse(frame, error)
        context_id = uuid.uuid4().hex if message.context_id is None else message.context_id
        if context_id in self._failed:
            if message.cancel or not message.more:
                del self._failed[context_id]
        elif message.cancel:
            if context := self.contexts.pop(context_id, None):
                context.turn.cancel()
        else:
            try:
                if context_id not in self.contexts:
                    self.contexts[context_id] = _Context(self, context_id, parse(frame, _Generation))
            except SpeechError as error:
                return self.report(context_id, error.code, error.message, more=bool(message.more))
            self.contexts[context_id].feed(message)

    def report(self, context_id: str | None, code: str, message: str, *, more: bool) -> None:
        self.connection.send(_error(context_id, code, message))
        if more:
            self._failed[context_id] = None
            if len(self._failed) > REMEMBERED_FAILURES:
                del self._failed[next(iter(self._failed))]

    async def beat(self) -> None:
        """LiveKit gives up after 10 s without a message, and a paced turn can rest for longer."""
        while self.paced:
            await asyncio.sleep(HEARTBEAT_S)
            for context in self.contexts.values():
                if not context.turn.has_events:
                    self.connection.send(context.timestamps([]))

    def _refuse(self, frame: Frame, error: SpeechError) -> None:
        try:
            envelope = parse(frame, _Envelope)
        except SpeechError:
            envelope = _Envelope()
        if envelope.context_id in self.contexts:
            self.contexts[envelope.context_id].turn.fail(error.code, error.message)
        else:
            self.report(envelope.context_id, error.code, error.message, more=envelope.more is True)


async def tts_websocket(websocket: WebSocket) -> None:
    socket = _Socket(websocket)
    heartbeat = asyncio.create_task(socket.beat())
    try:
        await socket.connection.run(socket.handle)
    finally:
        heartbeat.cancel()


routes: list[BaseRoute] = [
    WebSocketRoute("/tts/websocket", tts_websocket),
    Route("/tts/bytes", tts_bytes, methods=["POST"]),
]
