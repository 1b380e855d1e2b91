"""A socket whose handshake had no key, and which is to send one in its first message."""

import asyncio
import contextlib

import msgspec
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect

from streamtts.config.keys import api_keys
from streamtts.link.errors import SpeechError
from streamtts.server.keys import identify
from streamtts.server.protocols.connection import POLICY_VIOLATION
from streamtts.server.protocols.elevenlabs.fields import error_message
from streamtts.server.protocols.reading import salvage

# Past this many in a front, the one that has waited longest loses its wait. Refusing would let strangers shut all out.
MAX_WAITING = 64
KEY_WAIT_S = 10.0


class _Credentials(msgspec.Struct):
    xi_api_key: str | None = None
    hyphenated: str | None = msgspec.field(default=None, name="xi-api-key")
    authorization: str | None = None


async def ask_for_key(websocket: WebSocket, unread: list[Message]) -> bool:
    """Accepts the socket. Sets its `auth` and leaves its first message in `unread`, or else closes it."""
    with contextlib.suppress(WebSocketDisconnect):
        await websocket.accept()
        message = await _first_message(websocket)
        if message.get("type") == "websocket.disconnect":
            return False
        given = salvage(message.get("text") or message.get("bytes") or "", _Credentials) or _Credentials()
        secrets = [secret.removeprefix("Bearer ") for secret in msgspec.structs.astuple(given) if secret]
        try:
            caller = identify(api_keys(websocket.app.state.service.config), secrets)
            await caller.spend(websocket.app.state.service.link)
            websocket.scope["auth"] = caller
            unread.append(message)
            return True
        except SpeechError as error:
            await websocket.send_text(error_message(None, error))
            await websocket.close(POLICY_VIOLATION, error.code)
    return False


async def _first_message(websocket: WebSocket) -> Message:
    """Empty if none came in time."""
    waiting: list[asyncio.Task[Message]] = websocket.app.state.keyless
    waiting.append(task := asyncio.create_task(websocket.receive()))
    if len(waiting) > MAX_WAITING:
        waiting[-MAX_WAITING - 1].cancel()
    try:
        await asyncio.wait([task], timeout=KEY_WAIT_S)
        return task.result() if task.done() and not task.cancelled() else {}
    finally:
        task.cancel()
        waiting.remove(task)
