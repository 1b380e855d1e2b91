"""Unbounded queues: work is bounded at admission, so that no put ever blocks a shared actor."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)


class Outbox(Protocol[T_contra]):
    def put(self, message: T_contra, /) -> None: ...


class Mailbox(Generic[T]):
    """Any thread puts; one thread drains."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[T] = SimpleQueue()

    def put(self, message: T) -> None:
        self._queue.put(message)

    def drain(self, wait: bool, until_s: float = math.inf) -> list[T]:
        """With `wait`, blocks for the first message, but not past `until_s` on time.monotonic()."""
        timeout_s = None if until_s == math.inf else max(0.0, until_s - time.monotonic())
        try:
            messages = [self._queue.get(timeout=timeout_s)] if wait else []
        except Empty:
            return []
        return messages + [self._queue.get() for _ in range(self._queue.qsize())]


class LoopMailbox(Generic[T]):
    """Hands each message to a function on the event loop on which it was made."""

    def __init__(self, receive: Callable[[T], None]) -> None:
        self._loop, self._receive = asyncio.get_running_loop(), receive

    def put(self, message: T) -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody is left to tell
            self._loop.call_soon_threadsafe(self._receive, message)
