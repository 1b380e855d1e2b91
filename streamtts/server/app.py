"""The whole server as one ASGI app. Since it starts a device too, it stands above `launch`, outside the front."""

from functools import partial

from starlette.applications import Starlette

from streamtts.config import Config
from streamtts.launch.embedded import embedded_service
from streamtts.server.routes import build_app


def create_app(config: Config) -> Starlette:
    """Its lifespan loads the model and warms it up."""
    return build_app(partial(embedded_service, config))
