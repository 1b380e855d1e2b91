"""ElevenLabs' protocol."""

from starlette.routing import WebSocketRoute

from streamtts.server.protocol import Protocol
from streamtts.server.protocols.elevenlabs import http, sockets, voices

PROTOCOL = Protocol(
    "elevenlabs",
    [
        *http.routes,
        WebSocketRoute("/v1/text-to-speech/{voice_id}/stream-input", sockets.stream_input),
        WebSocketRoute("/v1/text-to-speech/{voice_id}/multi-stream-input", sockets.multi_stream_input),
        *voices.routes,
    ],
    key_header="xi-api-key",
    error_fields=lambda error: {"detail": {"status": error.code, "message": error.message}},
    key_in_first_message=True,
)
