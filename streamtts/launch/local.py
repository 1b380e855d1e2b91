"""Joins a parent, a device and a front's sessions within one process. Their messages are handed over as they are."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from streamtts.config import Config
from streamtts.device.host import Device, DeviceCalls
from streamtts.launch.process import GIL_SWITCH_S
from streamtts.link.calls import Line
from streamtts.link.client import Link
from streamtts.parent.host import FrontCalls, Parent
from streamtts.parent.roster import Member


@contextmanager
def local_parent(config: Config, device: Device, path: str = "") -> Iterator[Parent]:
    """A device cannot be started again within a process, so its failure closes the server."""
    parent = Parent(config, [device.description])
    parent.add_device(member := Member(0, _line_to(device), path, parent.description.seats))
    device.pipeline.on_seats = partial(parent.recount, member)
    device.pipeline.on_failure = lambda cause: parent.close(drain=False, failure=cause)
    try:
        yield parent
    finally:
        parent.close(drain=False)
        for front in list(parent.fronts):
            front.lose()


def local_link(parent: Parent, device: Device) -> Link:
    sys.setswitchinterval(GIL_SWITCH_S)
    front = FrontCalls(parent, lambda message: link.receive(message))
    link = Link(front.receive)
    link.devices[0] = _line_to(device)
    front.greet()
    return link


def _line_to(device: Device) -> Line:
    line: Line = Line(DeviceCalls(device, lambda reply: line.receive(reply)).receive)
    return line
