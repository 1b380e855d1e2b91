import asyncio
import threading
import time
from contextlib import nullcontext

import pytest

from streamtts.device.actors.actor import Actor
from streamtts.device.actors.mailbox import LoopMailbox
from streamtts.device.actors.supervisor import Supervisor


class Caller(Actor):
    """Calls the last function that it was sent, and reports the result."""

    name = "caller"
    works = 0

    def receive(self, message):
        self.job = message

    def work(self):
        self.works += 1
        self.outbox.put(self.job())
        return False


@pytest.fixture
async def running():
    results, failures, actor = asyncio.Queue(), asyncio.Queue(), Caller()
    actor.outbox = LoopMailbox(results.put_nowait)
    supervisor = Supervisor(failures.put_nowait)
    supervisor.watch(0.5)
    supervisor.start(actor, nullcontext())
    yield actor, results, failures
    await supervisor.stop()


async def test_an_actor_works_on_its_own_thread_and_sleeps_when_idle(running):
    actor, results, _ = running
    actor.inbox.put(lambda: threading.current_thread().name)
    assert await results.get() == "caller"
    await asyncio.sleep(0.05)
    assert actor.works == 1


async def test_a_dead_actor_is_reported(running):
    actor, _, failures = running
    actor.inbox.put(lambda: 1 / 0)
    assert await failures.get() == "the caller died: ZeroDivisionError"


async def test_a_hung_actor_is_reported(running):
    actor, _, failures = running
    release = threading.Event()
    actor.inbox.put(release.wait)
    assert "hung" in await failures.get()
    release.set()


async def test_a_pause_of_the_whole_process_in_the_middle_of_a_batch_is_no_hang(running):
    actor, results, failures = running
    began, release = threading.Event(), threading.Event()
    actor.inbox.put(lambda: began.set() or release.wait())
    began.wait()
    time.sleep(1.2)  # as under Ctrl-Z: the clock runs on, and the event loop does not
    for _ in range(5):  # the watchdog looks before the actor can finish
        await asyncio.sleep(0)
    release.set()
    await results.get()
    assert failures.empty()
