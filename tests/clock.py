"""An event loop whose clock stands still until a test moves it, so that no timeout depends on the machine's speed."""

import asyncio
import math
import time

# A timer this short only lets other work in, so it does not wait for the clock.
YIELD_S = 0.001


class StoppedLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._now_s, self._released_at_s, self._timers_s = 1000.0, None, set()
        self._advancing = asyncio.Lock()  # two at once would each wait for the other to be quiet
        super().__init__()

    def time(self):
        return self._now_s + (0 if self._released_at_s is None else time.monotonic() - self._released_at_s)

    def call_later(self, delay, *call, **options):
        return super().call_later(0 if delay <= YIELD_S else delay, *call, **options)

    def call_at(self, when, *call, **options):
        self._timers_s.add(when)
        return super().call_at(when, *call, **options)

    def release(self):
        """From here on the clock runs by itself, as uvicorn needs it to in order to stop."""
        self._released_at_s = self._released_at_s or time.monotonic()

    async def advance(self, seconds):
        """Fires each timer at its own time, and lets all that it sets off happen before the next."""
        async with self._advancing:
            end_s = self._now_s + seconds
            await self._settle()
            while (next_s := min(self._timers_s, default=math.inf)) <= end_s:
                self._timers_s.remove(next_s)
                self._now_s = max(self._now_s, next_s)
                await self._settle()
            self._now_s = end_s
            await self._settle()

    async def _settle(self):
        quiet_rounds = 0
        while quiet_rounds < 2:
            await asyncio.sleep(0)
            quiet_rounds = 0 if self._ready else quiet_rounds + 1
