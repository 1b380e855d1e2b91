"""Starts, watches and stops actors. It never restarts one: a dead actor's device state cannot be trusted."""

import asyncio
import logging
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import AbstractContextManager

from streamtts.device.actors.actor import Actor
from streamtts.device.actors.mailbox import LoopMailbox

log = logging.getLogger(__name__)

STOP_TIMEOUT_S = 3.0
LOOKS = 8


class Supervisor:
    """Lives on the event loop, where it calls `on_failure` with the cause when an actor dies or hangs."""

    def __init__(self, on_failure: Callable[[str], None]) -> None:
        self._failures = LoopMailbox(on_failure)
        self._threads: dict[Actor, threading.Thread] = {}
        self._watchdog: asyncio.Task[None] | None = None

    def start(self, actor: Actor, setting: AbstractContextManager[object]) -> None:
        """`setting` is entered on the actor's thread, for whatever is set per thread."""

        def run() -> None:
            try:
                with setting:
                    actor.run()
            except BaseException as error:
                log.exception("The %s died", actor.name)
                self._failures.put(f"the {actor.name} died: {type(error).__name__}")

        # A daemon, so that a hung actor cannot keep the process alive.
        self._threads[actor] = threading.Thread(target=run, name=actor.name, daemon=True)
        self._threads[actor].start()

    def watch(self, hang_timeout_s: float) -> None:
        """From now on, an actor that is busy with one batch for this long counts as hung."""
        self._watchdog = asyncio.create_task(self._watch(hang_timeout_s))

    async def stop(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        for actor in self._threads:
            actor.inbox.put(None)
        await asyncio.gather(*(asyncio.to_thread(thread.join, STOP_TIMEOUT_S) for thread in self._threads.values()))

    async def _watch(self, hang_timeout_s: float) -> None:
        """Counts its own looks and not the clock, which runs on while the whole process is paused."""
        looks: dict[Actor, deque[int | None]] = defaultdict(lambda: deque(maxlen=LOOKS + 1))
        while True:
            await asyncio.sleep(hang_timeout_s / LOOKS)
            for actor in self._threads:
                looks[actor].append(actor.batch)
                if actor.batch is not None and looks[actor].count(actor.batch) > LOOKS:
                    self._failures.put(f"the {actor.name} hung for over {hang_timeout_s:g} s")
                    return
