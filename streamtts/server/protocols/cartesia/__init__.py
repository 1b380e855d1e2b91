"""Cartesia's protocol."""

from starlette.routing import Route, WebSocketRoute

from streamtts.server.protocol import Protocol
from streamtts.server.protocols.cartesia import speech, voices

PROTOCOL = Protocol(
    "cartesia",
    [
        WebSocketRoute("/tts/websocket", speech.tts_websocket),
        Route("/tts/bytes", speech.tts_bytes, methods=["POST"]),
        Route("/tts/sse", speech.tts_sse, methods=["POST"]),
        *voices.routes,
    ],
    key_header="x-api-key",
    error_fields=speech.error_fields,
)
