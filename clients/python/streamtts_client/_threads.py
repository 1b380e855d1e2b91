"""Reads a blocking iterable without blocking the event loop."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
_END = object()


async def pull(items: Iterable[T]) -> AsyncIterator[T]:
    """The threads are daemons, unlike `asyncio.to_thread`'s: an item that never comes must not hold up the exit."""
    iterator = iter(items)

    def fetch(future: Future[Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(next(iterator, _END))
            except BaseException as error:
                future.set_exception(error)

    while True:
        future: Future[Any] = Future()
        threading.Thread(target=fetch, args=(future,), daemon=True).start()
        if (item := await asyncio.wrap_future(future)) is _END:
            return
        yield item
