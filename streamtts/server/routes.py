"""Builds the ASGI app from the protocols, the middleware and the routes that belong to no protocol."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from streamtts.config import Config
from streamtts.config.keys import api_keys
from streamtts.link.errors import SpeechError
from streamtts.link.messages import Ping, Scrape
from streamtts.server import voices
from streamtts.server.middleware.access import Access
from streamtts.server.middleware.faults import Faults
from streamtts.server.middleware.request_ids import RequestIds
from streamtts.server.middleware.uploads import UploadLimits
from streamtts.server.protocols import cartesia, elevenlabs, native, openai, realtime
from streamtts.server.protocols.connection import Connection
from streamtts.server.responses import error_response, refuse
from streamtts.session.service import Service

PROTOCOLS = (native.PROTOCOL, cartesia.PROTOCOL, elevenlabs.PROTOCOL, openai.PROTOCOL, realtime.PROTOCOL)

_PACKAGED_WEB = Path(__file__).parent / "web"
WEB = _PACKAGED_WEB if _PACKAGED_WEB.is_dir() else Path(__file__).parents[2] / "clients" / "web"
PAGE_POLICY = "default-src 'self'; img-src 'self' data:; media-src blob:; frame-ancestors 'none'"
OWN_HEADERS = ("x-request-id", "x-sample-rate", "x-finish-reason")


def build_app(serving: Callable[[], contextlib.AbstractAsyncContextManager[Service]]) -> Starlette:
    """During the lifespan `app.state.service` is the `Service`, whose `closing` and `failure` tell its health."""

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with serving() as service:
            connections: set[Connection] = set()
            app.state.service = service
            app.state.connections = connections
            app.state.keyless = []
            service.on_reload.append(lambda: _recheck_keys(service, connections))
            waker = asyncio.create_task(_wake_when_closing(service, connections))
            try:
                yield
            finally:
                service.abort()
                await waker

    middleware = [Middleware(RequestIds), Middleware(_Guards)]
    routes = [
        *(route for protocol in PROTOCOLS for route in protocol.routes),
        *voices.routes,
        Route("/", _page),
        Route("/health", _health),
        Route("/ready", _ready),
        Route("/metrics", _metrics),
        Route("/v1/models", _models),
        WebSocketRoute("/{path:path}", _no_socket),
        Mount("/web", StaticFiles(directory=WEB)),
    ]
    handlers = dict.fromkeys((SpeechError, HTTPException, ClientDisconnect), _error)
    return Starlette(routes=routes, middleware=middleware, exception_handlers=handlers, lifespan=lifespan)


class _Guards:
    """The middleware that follows the config. It is built again after a reload."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = self._guarded = app
        self._config: Config | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and (config := scope["app"].state.service.config) is not self._config:
            self._config, self._guarded = config, Access(Faults(UploadLimits(self._app, config)), config, PROTOCOLS)
            if origins := config.allowed_origins:  # outermost, as a browser sends no key with its preflight
                self._guarded = CORSMiddleware(self._guarded, origins, ["*"], ["*"], expose_headers=OWN_HEADERS)
        await self._guarded(scope, receive, send)


def _recheck_keys(service: Service, connections: set[Connection]) -> None:
    keys = api_keys(service.config)
    for connection in connections:
        connection.recheck_key(keys)


async def _wake_when_closing(service: Service, connections: set[Connection]) -> None:
    await service.closing.wait()
    for connection in connections:
        connection.wake()


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, SpeechError):
        return error_response(error, request.scope)
    if isinstance(error, HTTPException):
        code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "invalid_request")
        response = error_response(SpeechError(code, error.detail), request.scope)
        response.headers.update(error.headers or {})
        return response
    left = SpeechError("invalid_request", "the client left before the end of its request")
    return error_response(left, request.scope)


async def _no_socket(websocket: WebSocket) -> None:
    """Starlette's own answer is 403, which reads as a wrong key."""
    paths = [route.path for protocol in PROTOCOLS for route in protocol.routes if isinstance(route, WebSocketRoute)]
    error = SpeechError("not_found", f"no websocket has this path; they are at {', '.join(paths)}")
    await refuse(error, websocket.scope, websocket.receive, websocket.send)


async def _page(request: Request) -> Response:
    return FileResponse(WEB / "index.html", headers={"Content-Security-Policy": PAGE_POLICY})


async def _health(request: Request) -> Response:
    if await _has_failed(request.app.state.service):
        return JSONResponse({"status": "failed"}, 503)
    return JSONResponse({"status": "ok"})


async def _ready(request: Request) -> Response:
    service: Service = request.app.state.service
    if await _has_failed(service):
        return JSONResponse({"status": "failed"}, 503)
    if service.closing.is_set() or not service.link.has_device:
        return JSONResponse({"status": "draining" if service.closing.is_set() else "restarting"}, 503)
    return JSONResponse({"status": "ready"})


async def _has_failed(service: Service) -> bool:
    """The parent watches every other process, so only a probe can tell that it is frozen itself."""
    try:
        await asyncio.wait_for(service.link.parent.ask(Ping()), service.config.timeouts.frozen_s)
    except (TimeoutError, SpeechError):
        return True
    return bool(service.failure)


async def _metrics(request: Request) -> Response:
    key = request.auth.key
    asked = Scrape(request.headers.get("accept", ""), None if key.manage else key.name)
    scraped = await request.app.state.service.link.parent.ask(asked)
    return Response(scraped.body, headers={"Content-Type": scraped.content_type})


async def _models(request: Request) -> Response:
    info = request.app.state.service.info
    model = {"id": info.name, "object": "model", "created": 0, "owned_by": "streamtts"}
    model |= {"sample_rate": info.sample_rate, "features": sorted(info.features)}
    return JSONResponse({"object": "list", "data": [model]})
