"""The server as a Ray Serve application. Routing, scaling and restarts are all Ray's."""

from functools import partial
from typing import Any

import uvicorn
from ray import serve
from starlette.applications import Starlette

from streamtts.config import Config, load_config
from streamtts.launch.process import freeze_heap, start_logging


def build(args: dict[str, Any]) -> serve.Application:
    """The `import_path` of a Serve config, whose `args` are our config keys. The deployment is named streamtts."""
    config = load_config(overrides=args)

    @serve.ingress(lambda: _load(config))
    class Replica:
        app: Starlette  # Ray makes it and runs its lifespan, so a replica gets no traffic until it is warm

        async def check_health(self) -> None:
            service = self.app.state.service
            if service.closing.is_set():  # what turns /ready off
                raise RuntimeError(service.failure or "the server is shutting down")

    # Ray's default of 5 requests a replica would count sockets, and leave a GPU nearly idle.
    return serve.deployment(Replica, name="streamtts", max_ongoing_requests=config.limits.sockets).bind()


def tune_uvicorn() -> None:
    """Behind HAProxy a replica has a uvicorn of its own, which Ray starts after this and offers no settings for.

    Compressing a frame takes ten times as long as sending it, and a client may read a ping no faster than it plays.
    """
    uvicorn.Config = partial(uvicorn.Config, ws_per_message_deflate=False, ws_ping_timeout=None)  # type: ignore


def _load(config: Config) -> Starlette:
    # Imported only in a replica: `build` runs on any node, and should not wait for torch.
    from streamtts.device.startup.loading import load_pipeline
    from streamtts.launch.embedded import embedded_service
    from streamtts.server.routes import build_app

    start_logging(replace_handlers=False)
    tune_uvicorn()
    # Loaded here, as Ray would report a failure in the lifespan without its cause.
    app = build_app(partial(embedded_service, config, load_pipeline(config)))
    freeze_heap()
    return app
