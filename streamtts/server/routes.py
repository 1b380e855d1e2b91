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
from starlette.websockets import WebSocket

from streamtts.config import Config
from streamtts.link.errors import SpeechError
from streamtts.server import voices
from streamtts.server.middleware.access import Access
from streamtts.server.middleware.faults import Faults
from streamtts.server.middleware.uploads import UploadLimits
from streamtts.server.protocols import cartesia, elevenlabs, native, openai
from streamtts.server.protocols.connection import Connection
from streamtts.server.responses import error_response, refuse
from streamtts.session.service import Service

PROTOCOLS = (native.PROTOCOL, cartesia.PROTOCOL, elevenlabs.PROTOCOL, openai.PROTOCOL)

_PACKAGED_WEB = Path(__file__).parent / "web"
WEB = _PACKAGED_WEB if _PACKAGED_WEB.is_dir() else Path(__file__).parents[2] / "clients" / "web"
PAGE_POLICY = "default-src 'self'; img-src 'self' data:; media-src blob:; frame-ancestors 'none'"


def build_app(config: Config, serving: Callable[[], contextlib.AbstractAsyncContextManager[Service]]) -> Starlette:
    """During the lifespan `app.state.service` is the `Service`, whose `closing` and `failure` tell its health."""

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with serving() as service:
            connections: set[Connection] = set()
            app.state.service = service
            app.state.connections = connections
            waker = asyncio.create_task(_wake_when_closing(service, connections))
            try:
                yield
            finally:
                service.abort()
                await waker

    middleware = [Middleware(Access, config, PROTOCOLS), Middleware(Faults), Middleware(UploadLimits, config)]
    if origins := config.allowed_origins:
        # Outermost, as a browser sends no key with its preflight.
        cors = Middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
        middleware.insert(0, cors)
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
    if request.app.state.service.failure:
        return JSONResponse({"status": "failed"}, 503)
    return JSONResponse({"status": "ok"})


async def _ready(request: Request) -> Response:
    service: Service = request.app.state.service
    if service.closing.is_set():
        return JSONResponse({"status": "failed" if service.failure else "draining"}, 503)
    return JSONResponse({"status": "ready"})


async def _metrics(request: Request) -> Response:
    scraped = await request.app.state.service.link.scrape(request.headers.get("accept", ""))
    return Response(scraped.body, headers={"Content-Type": scraped.content_type})


async def _models(request: Request) -> Response:
    info = request.app.state.service.info
    model = {"id": info.name, "object": "model", "created": 0, "owned_by": "streamtts"}
    model |= {"sample_rate": info.sample_rate, "features": sorted(info.features)}
    return JSONResponse({"object": "list", "data": [model]})
