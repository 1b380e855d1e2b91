"""The socket, and the two HTTP routes for speech."""

import asyncio
import uuid
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.websockets import WebSocket

from streamtts.link.errors import SpeechError
from streamtts.server.protocols.bodies import event_stream, events_of, speak, streamed_file
from streamtts.server.protocols.connection import Connection, Frame, to_json
from streamtts.server.protocols.contexts import Context, ContextId, Contexts
from streamtts.server.protocols.reading import one_of, parse, salvage
from streamtts.server.protocols.vendors import Output, VendorRequest, is_english, language_tag, log_ignored, plain_words
from streamtts.server.responses import status_of
from streamtts.session.audio.containers import MP3_RATES, Format
from streamtts.session.options import TurnOptions
from streamtts.session.playout import Event
from streamtts_client.messages import Done, Encoding, Flushed, SampleRate, Speed, Volume, Word, Words

ENCODINGS: dict[str, Encoding] = {
    "pcm_s16le": "pcm_s16le",
    "pcm_f32le": "pcm_f32le",
    "pcm_mulaw": "mulaw",
    "pcm_alaw": "alaw",
}
CONTAINERS: dict[str, Format] = {"raw": "pcm", "wav": "wav", "mp3": "mp3"}
HEARTBEAT_S = 3.0
SPEEDS = {"slowest": 0.6, "slow": 0.8, "fast": 1.2, "fastest": 1.5}


class _OutputFormat(msgspec.Struct):
    sample_rate: SampleRate
    container: str | None = None
    encoding: str | None = None
    bit_rate: Annotated[int, msgspec.Meta(ge=32_000, le=320_000)] | None = None


class _GenerationConfig(msgspec.Struct):
    speed: Speed | None = None
    volume: Volume | None = None
    emotion: Any = None


class _Delivery(VendorRequest, kw_only=True):
    generation_config: _GenerationConfig | None = None
    # The older models' word for it.
    speed: Any = None

    @property
    def levels(self) -> dict[str, float]:
        config, named = self.generation_config or _GenerationConfig(), SPEEDS.get(str(self.speed)[:8])
        volume = next((volume for volume in (config.volume, self.volume) if volume is not None), 1.0)
        return {"speed": config.speed or named or 1.0, "volume": volume}


class _Generation(_Delivery, kw_only=True):
    transcript: str | None = None
    output_format: _OutputFormat
    accent: Any = None
    pronunciation_dict_id: Any = None
    locale: Any = None
    # "auto", "off", or the locale whose rules to use.
    normalization: str | None = None
    add_timestamps: bool | None = None
    max_buffer_delay_ms: Annotated[int, msgspec.Meta(ge=0, le=5000)] | None = None

    def output(self, *containers: str) -> Output:
        asked = self.output_format
        format = CONTAINERS[one_of("output_format.container", asked.container or "raw", containers)]
        encoding = ENCODINGS[one_of("output_format.encoding", asked.encoding or "pcm_s16le", ENCODINGS)]
        if format != "mp3":
            return Output(format, asked.sample_rate, encoding)
        sample_rate = one_of("output_format.sample_rate", asked.sample_rate, MP3_RATES)
        return Output(format, sample_rate, bit_rate=asked.bit_rate or 128_000)

    def options(self, client: HTTPConnection, output: Output, *, paced: bool = False) -> TurnOptions:
        config = self.generation_config or _GenerationConfig()
        options = self.turn_options(
            output,
            normalizes=self.normalization == "auto" or is_english(self.normalization or ""),
            speed=self.levels["speed"],
            volume=self.levels["volume"],
            language=language_tag(self.locale),
            paced=paced,
            word_times=bool(self.add_timestamps),
            text_wait_s=None if self.max_buffer_delay_ms is None else self.max_buffer_delay_ms / 1000,
        )
        log_ignored("cartesia", self, "accent", "pronunciation_dict_id")
        if not isinstance(config.emotion, str) or config.emotion == "neutral":
            return options
        # With the voice `default`, a description would design a new speaker.
        if "description" in client.app.state.service.info.features and options.voice != "default":
            return msgspec.structs.replace(options, description=config.emotion)
        log_ignored("cartesia", config, "emotion")
        return options


class _EventsRequest(_Generation, kw_only=True):
    context_id: ContextId = None


class _Envelope(msgspec.Struct):
    """What can still be read of a message that is not valid as a whole."""

    context_id: ContextId = None
    more: Any = msgspec.field(default=None, name="continue")


class _Input(_Envelope):
    """What is read of a context's later messages. They may repeat its settings, and not always faithfully."""

    transcript: str | None = None
    more: bool | None = msgspec.field(default=None, name="continue")
    flush: bool | None = None
    cancel: bool | None = None
    output_format: Any = None
    generation_config: Any = None


class _Replies:
    """One context's messages, the same on the socket and as server-sent events."""

    def __init__(self, context_id: ContextId) -> None:
        self._id = context_id
        # The speed and the volume that its client last stated.
        self.levels: dict[str, float] = {}
        self._flush_id = 1

    def to(self, event: Event) -> Iterator[str]:
        match event:
            case bytes():
                yield self._message("chunk", data=event, step_time=0.0, flush_id=self._flush_id)
            case Words() if words := plain_words(event):
                yield self.timestamps(words)
            case Flushed():
                yield self._message("flush_done", flush_done=True, flush_id=self._flush_id)
                self._flush_id += 1
            case Done():
                yield self._message("done", status_code=200, done=True, reason=event.reason)

    def timestamps(self, words: list[Word]) -> str:
        times = {
            "words": [word.text for word in words],
            "start": [word.start for word in words],
            "end": [word.end for word in words],
        }
        return self._message("timestamps", word_timestamps=times, flush_id=self._flush_id)

    def error(self, error: SpeechError) -> str:
        # It is not `done`, or LiveKit would take it for a normal end. The older SDKs look only for `error`.
        return self._message("error", status_code=status_of(error), error=error.message, **error_fields(error))

    def _message(self, kind: str, **fields: object) -> str:
        return to_json({"type": kind, "context_id": self._id, "status_code": 206, "done": False, **fields})


def error_fields(error: SpeechError) -> dict[str, object]:
    return {"error_code": error.code, "title": error.code.replace("_", " ").capitalize(), "message": error.message}


class _Socket:
    def __init__(self, websocket: WebSocket) -> None:
        self._websocket, self.connection = websocket, Connection(websocket)
        self._contexts: Contexts[_Replies] = Contexts(self.connection, self._report)
        # LiveKit stops listening without a cancel, so only pacing bounds the work wasted on an interrupted turn.
        self._paced = "livekit" in websocket.headers.get("user-agent", "").lower()

    def handle(self, frame: Frame) -> None:
        try:
            message = parse(frame, _Input)
        except SpeechError as error:
            envelope = salvage(frame, _Envelope) or _Envelope()
            return self._contexts.fail(envelope.context_id, error, more=envelope.more is True)
        context_id = uuid.uuid4().hex if message.context_id is None else message.context_id
        more = bool(message.more and not message.cancel)
        if self._contexts.drops(context_id, more=more):
            return
        if message.cancel:
            # It gets no ending: Cartesia's SDK would hand that to the next context, which would stop there.
            return self._contexts.cancel(context_id)
        try:
            context, has_words = self._contexts.get(context_id), bool((message.transcript or "").strip())
            if context is None or (context.ended and has_words):
                context = self._open(context_id, parse(frame, _Generation))
            elif has_words and (message.output_format or message.generation_config):
                self._change_levels(context, parse(frame, _Delivery).levels)
            context.push(message.transcript or "")
        except SpeechError as error:
            return self._contexts.fail(context_id, error, more=more)
        if message.flush:
            context.flush()
        if not more:
            context.end()

    async def beat(self) -> None:
        """LiveKit gives up after 10 s without a message, and a paced turn can rest for longer."""
        while self._paced:
            await asyncio.sleep(HEARTBEAT_S)
            for context in self._contexts:
                if not context.turn.has_events:
                    self.connection.send(context.replies.timestamps([]))

    def _report(self, context_id: ContextId, error: SpeechError) -> None:
        if error.code != "idle":  # a context that is left open expires quietly
            self.connection.send(_Replies(context_id).error(error))

    def _open(self, context_id: str, settings: _Generation) -> Context[_Replies]:
        options = settings.options(self._websocket, settings.output("raw"), paced=self._paced)
        context = self._contexts.open(context_id, options, _Replies(context_id))
        context.replies.levels = settings.levels
        return context

    def _change_levels(self, context: Context[_Replies], levels: dict[str, float]) -> None:
        """As tags, which take effect at their place in the text."""
        for name, ratio in levels.items():
            if ratio != context.replies.levels[name]:
                context.turn.push(f' <{name} ratio="{ratio:f}"/> ')
        context.replies.levels = levels


async def tts_websocket(websocket: WebSocket) -> None:
    socket = _Socket(websocket)
    heartbeat = asyncio.create_task(socket.beat())
    try:
        await socket.connection.run(socket.handle)
    finally:
        heartbeat.cancel()


async def tts_bytes(request: Request) -> Response:
    body = parse(await request.body(), _Generation)
    output = body.output(*CONTAINERS)
    return streamed_file(speak(request, body.options(request, output), "transcript", body.transcript or ""), output)


async def tts_sse(request: Request) -> Response:
    body = parse(await request.body(), _EventsRequest)
    turn = speak(request, body.options(request, body.output("raw")), "transcript", body.transcript or "")
    replies = _Replies(body.context_id)
    messages = (message async for event in events_of(turn) for message in replies.to(event))
    return event_stream(turn, messages, replies.error)
