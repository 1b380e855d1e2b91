"""Work that is done once for all who ask for it at the same time, and dropped when the last of them gives up."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SharedWork(Generic[T]):
    def __init__(self) -> None:
        self.tasks: dict[str, asyncio.Task[T]] = {}
        self._waiters: Counter[str] = Counter()

    async def join(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Calls `work` only if none is under way for the key."""
        if key not in self.tasks:
            self.tasks[key] = asyncio.create_task(work())
        self._waiters[key] += 1
        try:
            return await asyncio.shield(self.tasks[key])
        finally:
            self._waiters[key] -= 1
            if not self._waiters[key]:
                del self._waiters[key]
                self.tasks.pop(key).cancel()
