"""An inbox, an outbox, and state that only the actor's own thread touches."""

import time
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from streamtts.actors.mailbox import Mailbox, Outbox

In = TypeVar("In")
Out = TypeVar("Out")


class Actor(ABC, Generic[In, Out]):
    name: str
    outbox: Outbox[Out]

    def __init__(self) -> None:
        self.inbox: Mailbox[In | None] = Mailbox()  # None stops the actor
        self.working_since_s: float | None = None

    @abstractmethod
    def receive(self, message: In) -> None: ...

    @abstractmethod
    def work(self) -> bool:
        """Does one batch of work. Returns whether there may be more to do without another message."""

    def run(self) -> None:
        busy = False
        while True:
            for message in self.inbox.drain(wait=not busy):
                if message is None:
                    return
                self.receive(message)
            self.working_since_s = time.monotonic()
            busy = self.work()
            self.working_since_s = None
