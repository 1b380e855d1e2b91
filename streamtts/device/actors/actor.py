"""An inbox, an outbox, and state that only the actor's own thread touches."""

import itertools
import math
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from streamtts.device.actors.mailbox import Mailbox, Outbox

In = TypeVar("In")
Out = TypeVar("Out")


class Actor(ABC, Generic[In, Out]):
    name: str
    outbox: Outbox[Out]

    def __init__(self) -> None:
        self.inbox: Mailbox[In | None] = Mailbox()  # None stops the actor
        # The number of the batch that it is working on, for the supervisor to tell a hang by.
        self.batch: int | None = None
        # On time.monotonic(): when an idle actor works again though no message has come. `work` keeps it current.
        self.wake_at_s = math.inf

    @abstractmethod
    def receive(self, message: In) -> None: ...

    @abstractmethod
    def work(self) -> bool:
        """Does one batch of work. Returns whether there may be more to do without another message."""

    def run(self) -> None:
        busy = False
        for batch in itertools.count():
            for message in self.inbox.drain(wait=not busy, until_s=self.wake_at_s):
                if message is None:
                    return
                self.receive(message)
            self.batch = batch
            busy = self.work()
            self.batch = None
