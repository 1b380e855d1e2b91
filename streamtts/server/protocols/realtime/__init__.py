"""OpenAI's Realtime socket, for speech alone: each response reads its text aloud."""

from starlette.routing import WebSocketRoute

from streamtts.server.protocol import Protocol
from streamtts.server.protocols.realtime.session import realtime

PROTOCOL = Protocol("realtime", [WebSocketRoute("/v1/realtime", realtime)], key_header="authorization")
