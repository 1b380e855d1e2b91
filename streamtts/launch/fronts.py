"""Keeps the front processes running."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from streamtts.launch.child import BACKOFF_S, Child
from streamtts.link.messages import Ping, Serving
from streamtts.parent.host import FrontCalls, Parent
from streamtts.server.transport.listener import share_port
from streamtts.server.transport.webserver import FAREWELL_S

log = logging.getLogger(__name__)

MODULE = "streamtts.launch.front"
# How long a front may take to stop once its turns are over, before it is killed.
STOP_S = 3 * FAREWELL_S
# How long its imports may take.
START_S = 120


class Fronts:
    """Each inherits a listener on the one port. It stays open here, so connections wait while a front is replaced."""

    def __init__(self, parent: Parent, listener: socket.socket) -> None:
        self._parent, self._listener = parent, listener
        self._serving = asyncio.Semaphore(0)

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Returns once the parent has closed and every front has stopped."""
        config, first = self._parent.config, self._listener
        count = config.fronts or 1

        async def announce() -> None:
            for _ in range(count):
                await self._serving.acquire()
            on_ready()

        with ExitStack() as stack:
            others = [share_port(config, first.family, first.getsockname()) for _ in range(count - 1)]
            keepers = asyncio.gather(*map(self._keep, range(count), [first, *map(stack.enter_context, others)]))
            announcer = asyncio.create_task(announce())
            await self._parent.closed.wait()
            announcer.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(keepers, config.timeouts.drain_s + STOP_S)

    async def _keep(self, index: int, listener: socket.socket) -> None:
        parent, waits_s = self._parent, []  # one that fails at the first start is not tried again
        while not parent.closing:
            try:
                has_served, cause = await self._run_one(index, listener)
            except OSError as error:
                has_served, cause = False, str(error)
            if parent.closing:
                break
            if has_served:
                log.error("front %d and its sockets are lost, as %s; starting another", index, cause)
                parent.metrics.restarts.labels(f"front-{index}").inc()
                waits_s = list(BACKOFF_S)
            elif waits_s:
                log.error("front %d could not start, and is tried again in %g s: %s", index, waits_s[0], cause)
                await asyncio.sleep(waits_s.pop(0))
            else:
                parent.close(drain=True, failure=f"a front could not start: {cause}")
                parent.stop_if_drained()
        listener.close()  # if its front died in a drain, its share of new connections would go unanswered

    async def _run_one(self, index: int, listener: socket.socket) -> tuple[bool, str]:
        """Whether it served, and why it ended."""
        parent, config, has_served = self._parent, self._parent.config, False
        child = await Child.start(MODULE, config, listener, OPENBLAS_NUM_THREADS="1")
        parent.metrics.add_process(f"front-{index}", child.pid)
        front = FrontCalls(parent, child.send)
        front.greet()
        if parent.config is not config:
            parent.reconfigure(parent.config)
        child.watch(partial(front.line.ask, Ping()), START_S)
        try:
            async for message in child:
                if isinstance(message, Serving):
                    has_served = True
                    self._serving.release()
                    child.watch(partial(front.line.ask, Ping()), config.timeouts.frozen_s)
                front.receive(message)
        finally:
            front.lose()
            cause = await child.end()
        return has_served, cause
