"""The SDK without `await`. The asyncio client runs on a thread of its own, and each call here waits for it there."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from ssl import SSLContext
from typing import Any, Self, TypeVar

from streamtts_client._client import Client as AsyncClient
from streamtts_client._endpoint import DEFAULT_URL
from streamtts_client._errors import ConnectionLostError
from streamtts_client._session import Event
from streamtts_client._socket import connect as connect_async
from streamtts_client._turn import Turn as AsyncTurn
from streamtts_client._voices import Voice
from streamtts_client._voices import Voices as AsyncVoices

__all__ = ["Client", "Turn", "Voices", "connect"]

T = TypeVar("T")


@contextlib.contextmanager
def connect(
    url: str = DEFAULT_URL, *, api_key: str | None = None, timeout_s: float = 30, ssl: SSLContext | None = None
) -> Iterator["Client"]:
    """Opens a connection for the length of the block. `api_key` defaults to $STREAMTTS_API_KEY."""
    opening = connect_async(url, api_key=api_key, timeout_s=timeout_s, ssl=ssl)
    with contextlib.ExitStack() as stack:
        # A block that is still open, as in a suspended generator, is left only once Python has frozen the thread.
        atexit.register(stack.close)
        stack.callback(atexit.unregister, stack.close)
        stack.callback((loop := _Loop()).close)
        client = loop.run(opening.__aenter__)
        stack.callback(loop.run, opening.__aexit__, None, None, None)
        yield Client(client, loop)


class _Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._lock = threading.Lock()
        self._open = True
        self._thread = threading.Thread(target=self._serve, name="streamtts-client", daemon=True)
        self._thread.start()

    def run(self, function: Callable[..., Awaitable[T]], *args: object) -> T:
        async def call() -> T:
            return await function(*args)

        with self._lock:  # A call that reached the loop after its close would wait for ever.
            if not self._open:
                raise ConnectionLostError("connection", "the connection is closed")
            future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def close(self) -> None:
        with self._lock:
            self._open = False
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())


class Client:
    """Made by `connect`. Any number of threads may speak on it at once."""

    def __init__(self, client: AsyncClient, loop: _Loop) -> None:
        self.info = client.info
        self.voices = Voices(client.voices, loop)
        self._client = client
        self._loop = loop

    def speak(self, text: str | Iterable[str] | None = None, **options: Any) -> "Turn":
        """A turn, to be entered with `with`. The options are those of the asyncio client's `speak`."""
        return Turn(self._client.speak(text, **options), self._loop)


class Turn:
    """Made by `Client.speak`. Entering it starts the turn; leaving before its end cancels it."""

    def __init__(self, turn: AsyncTurn, loop: _Loop) -> None:
        self._turn = turn
        self._run = loop.run

    def __getattr__(self, name: str) -> Any:
        """The asyncio turn's data: `sample_rate`, `words`, `done` and so on."""
        return getattr(self._turn, name)

    def __enter__(self) -> Self:
        self._run(self._turn.__aenter__)
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ConnectionLostError):
            self._run(self._turn.__aexit__)

    def __iter__(self) -> Iterator[bytes]:
        return (event for event in self.events() if isinstance(event, bytes))

    def events(self) -> Iterator[Event]:
        events = self._turn.events()
        while (event := self._run(anext, events, None)) is not None:
            yield event

    def read(self) -> bytes:
        return self._run(self._turn.read)

    def save(self, path: str | os.PathLike[str]) -> None:
        self._run(self._turn.save, path)

    def send(self, text: str) -> None:
        self._run(self._turn.send, text)

    def flush(self) -> None:
        self._run(self._turn.flush)

    def end(self) -> None:
        self._run(self._turn.end)

    def cancel(self) -> None:
        with contextlib.suppress(ConnectionLostError):
            self._run(self._turn.cancel)


class Voices:
    """A `Client`'s `voices`."""

    def __init__(self, voices: AsyncVoices, loop: _Loop) -> None:
        self._voices = voices
        self._run = loop.run

    def add(self, name: str, audio: bytes, text: str = "") -> Voice:
        return self._run(self._voices.add, name, audio, text)

    def list(self) -> list[Voice]:
        return self._run(self._voices.list)

    def delete(self, name: str) -> None:
        self._run(self._voices.delete, name)
