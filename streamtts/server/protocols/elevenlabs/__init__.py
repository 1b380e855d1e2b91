"""ElevenLabs' protocol."""

from starlette.routing import Route, WebSocketRoute

from streamtts.server.protocol import Protocol
from streamtts.server.protocols.elevenlabs import http, sockets

_SPEECH = "/v1/text-to-speech/{voice_id}"
PROTOCOL = Protocol(
    "elevenlabs",
    [
        Route(_SPEECH, http.convert, methods=["POST"]),
        Route(f"{_SPEECH}/stream", http.stream, methods=["POST"]),
        Route(f"{_SPEECH}/with-timestamps", http.convert_with_timestamps, methods=["POST"]),
        Route(f"{_SPEECH}/stream/with-timestamps", http.stream_with_timestamps, methods=["POST"]),
        WebSocketRoute(f"{_SPEECH}/stream-input", sockets.stream_input),
        WebSocketRoute(f"{_SPEECH}/multi-stream-input", sockets.multi_stream_input),
        Route("/v1/voices", http.list_voices),
        Route("/v2/voices", http.list_voices),
        Route("/v1/voices/{voice_id}", http.get_voice),
    ],
    key_header="xi-api-key",
    error_fields=lambda error: {"detail": {"status": error.code, "message": error.message}},
    key_in_first_message=True,
)
