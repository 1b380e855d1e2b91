"""The model in the caller's own process, behind the SDK's interface."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from typing import Any

from msgspec import structs

import streamtts_client as sdk
from streamtts.config import Config, load_config
from streamtts.device.pipeline import Pipeline
from streamtts.device.startup.loading import load_pipeline
from streamtts.launch.embedded import embedded_service
from streamtts.link.errors import SpeechError
from streamtts.link.speech import ModelInfo
from streamtts.models import registry
from streamtts.server.protocols.multiplexer import Multiplexer
from streamtts.server.protocols.native import NativeSession
from streamtts.session.service import Service
from streamtts.session.voices.library import MAX_UPLOADS

# A server guards itself from its clients with these. A library's caller would rather wait, and its memory is its own.
LIFTED_LIMITS = (
    "queued_turns",
    "open_turns",
    "text_chars",
    "total_input_bytes",
    "total_unsent_bytes",
    "turns_per_socket",
    "message_bytes",
)
LIFTED_TIMEOUTS = ("queue_s", "turn_idle_s", "stall_s")
NO_LIMIT = 1 << 48
NO_TIMEOUT_S = 1e9


@contextlib.asynccontextmanager
async def library(keys: dict[str, Any]) -> AsyncIterator[sdk.Client]:
    """`streamtts.open`."""
    plain = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in keys.items()}
    config = load_config(None, {"warmups": ()} | plain)
    async with _client(config, await asyncio.to_thread(load_pipeline, config), segments_at_once=1) as client:
        yield client


def narrator(config: Config) -> contextlib.AbstractAsyncContextManager[sdk.Client]:
    """For `streamtts say`, whose one turn has the engine to itself. Blocks while the model loads."""
    config = structs.replace(config, warmups=())
    pipeline = load_pipeline(config)
    # Segments are written in order, so a slot that ends early needs another segment to be waiting for it.
    return _client(config, pipeline, segments_at_once=2 * pipeline.stats().slots)


def model_info(config: Config) -> ModelInfo:
    """How a model reads text."""
    return registry.sketch(config)[0].info


@contextlib.asynccontextmanager
async def _client(config: Config, pipeline: Pipeline, segments_at_once: int) -> AsyncIterator[sdk.Client]:
    config = structs.replace(
        config,
        limits=structs.replace(config.limits, **dict.fromkeys(LIFTED_LIMITS, NO_LIMIT)),
        timeouts=structs.replace(config.timeouts, **dict.fromkeys(LIFTED_TIMEOUTS, NO_TIMEOUT_S)),
    )
    async with embedded_service(config, pipeline) as service:
        stream = Multiplexer(service, "local")
        session = NativeSession(stream, segments_at_once)
        await session.greet()
        async with sdk.attach(_LocalTransport(session, stream), _LocalVoices(service)) as client:
            yield client


class _LocalTransport:
    """Takes the place of the websocket between the SDK and the server's own session."""

    def __init__(self, session: NativeSession, stream: Multiplexer) -> None:
        self._session, self._stream = session, stream
        self._is_open = True

    async def send(self, json: bytes) -> None:
        if not self._is_open:
            raise self._closed()
        self._session.receive(json.decode())

    async def recv(self) -> str | bytes:
        if (frame := await self._stream.next_frame()) is None:
            self._is_open = False
            raise self._closed()
        return frame

    async def close(self) -> None:
        self._stream.service.abort()
        self._stream.wake()

    def _closed(self) -> sdk.TTSError:
        return sdk.ConnectionLostError("connection", self._stream.service.failure or "the model has been shut down")


class _LocalVoices(sdk.Voices):
    def __init__(self, service: Service) -> None:
        self._service, self._library = service, service.voices
        self._uploads = asyncio.Semaphore(MAX_UPLOADS)  # The library would refuse any more at once.

    async def add(self, name: str, audio: bytes, text: str = "") -> sdk.Voice:
        async with self._uploads:
            with _as_sdk_error():
                self._service.check_running()
                encoded = await self._library.add(name, audio, text)
        return sdk.Voice(name, False, round(encoded.seconds, 3), list(encoded.warnings))

    async def list(self) -> list[sdk.Voice]:
        return [sdk.Voice(name, self._library.is_built_in(name)) for name in await self._library.names()]

    async def delete(self, name: str) -> None:
        with _as_sdk_error():
            await self._library.delete(name)


@contextlib.contextmanager
def _as_sdk_error() -> Iterator[None]:
    try:
        yield
    except SpeechError as error:
        raise sdk.TTSError.from_code(error.code, error.message) from None
