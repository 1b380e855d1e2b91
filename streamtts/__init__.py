"""A real-time text-to-speech server."""

from contextlib import AbstractAsyncContextManager
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamtts_client import Client

__version__ = "0.1.0"


def open(model: str | PathLike[str] = "nano", **config: Any) -> AbstractAsyncContextManager["Client"]:
    """Loads a model into this process for the length of an `async with` block. `config` is any config keys."""
    from streamtts.launch.library import library  # This imports torch.

    return library({"model": model, **config})
