"""What crosses the link. A call has an id of its own, and gets replies until it ends or is aborted."""

import numpy as np
from msgspec import Struct

from streamtts.link.speech import Audio, Encoded, Ending, Feed, ModelInfo, Sampled, SegmentRequest, Stats, VoicePrompt


class _Message(Struct, tag=True):
    pass


# A front's calls to the parent.


class OpenSocket(_Message):
    """Asks for a place under `limits.sockets`. Like the next two, it is `Granted` and then held until aborted."""

    key_name: str


class OpenTurn(_Message):
    key_name: str
    # Otherwise it is refused at once if no seat and no room in the queue is left.
    may_wait: bool = False


class TakeSeat(_Message):
    key_name: str
    # The turn has been heard already, and goes ahead of new ones.
    resuming: bool
    # Any text that tells voices apart. A device that has spoken this one may still have its prompt cached.
    voice: str = ""
    is_background: bool = False


class Scrape(_Message):
    accept: str
    # Leaves out the series of every other key.
    only_key: str | None = None


class Spend(_Message):
    """Fails if this single-use token has been used before."""

    token: str


class Ping(_Message):
    pass


# Calls to a device.


class Speak(_Message):
    request: SegmentRequest


class Encode(_Message):
    """With no samples, asks only for an encoding that the device has or is making."""

    sha256: str
    samples: np.ndarray | None = None
    seconds: float = 0.0
    warnings: tuple[str, ...] = ()


class CheckVoice(_Message):
    """Fails if the voice leaves the model no room to speak."""

    reference: VoicePrompt


class Inspect(_Message):
    """The parent's call, whose answer is a `Status`."""


class Call(_Message):
    id: int
    body: OpenSocket | OpenTurn | TakeSeat | Scrape | Spend | Ping | Speak | Encode | CheckVoice | Inspect


class More(_Message):
    """More text for a `Speak` that is growing."""

    id: int
    feed: Feed


class Abort(_Message):
    """Stops a call, and frees what it holds."""

    id: int


# Replies.


class Granted(_Message):
    # Of a seat: the index of the device that it is on.
    device: int = 0


class Failed(_Message):
    code: str
    message: str


class Scraped(_Message):
    body: bytes
    content_type: str


class Status(_Message):
    stats: Stats
    # Of each engine step since the last status.
    steps_s: list[float]


Event = Granted | Audio | Sampled | Ending | Encoded | Scraped | Status | Failed | None
# Any other event is its call's last.
ONGOING = (Granted, Audio, Sampled)


class Reply(_Message):
    id: int
    event: Event


# What else a front or a device tells the parent.


class Report(_Message, kw_only=True):
    """What is logged and counted of a turn: nothing that its client wrote, but for a well-formed request id."""

    protocol: str
    outcome: str
    key_name: str = ""
    request_id: str = ""
    chars: int = 0
    segments: int = 0
    audio_s: float = 0.0
    first_audio_s: float | None = None
    queue_s: float = 0.0
    device: int | None = None
    underruns: int = 0
    # More than one stands for a flood of turns that had no audio, all with this outcome.
    count: int = 1


class Held(_Message):
    """Bytes of a memory budget that a key holds. A front tells of its own, and is told of the other fronts' sum."""

    budget: str
    key_name: str
    size_bytes: int


class Serving(_Message):
    """The front is taking connections."""


class Drained(_Message):
    """The front's turns are over. It goes on answering probes until every front's are."""


class Quit(_Message):
    """A process's last message."""

    cause: str


class Description(_Message):
    """A device's first message, once it is warm. The parent passes it on, with the seats of the whole server."""

    info: ModelInfo
    frames_per_second: float
    voices: dict[str, VoicePrompt | None]
    seats: int
    queued_turns: int = 0
    # The card, the precisions and the kernels, in words.
    placement: str = ""
    # Of a model from the hub.
    commit: str = ""


class Recount(_Message):
    """The device can keep this many turns gapless, judging by the last seconds."""

    seats: int


# What else the parent tells a front.


class DeviceUp(_Message):
    index: int
    # Of its Unix socket.
    path: str


class DeviceLeaving(_Message):
    """It finishes the segments that it has, and is to get no more."""

    index: int


class DeviceDown(_Message):
    index: int


class Reconfigure(_Message):
    # A `Config`, as JSON.
    config: bytes


class Closing(_Message):
    """No new turn may open. Unless it is a drain, the open ones fail too."""

    drain: bool
    failure: str | None = None


ToDevice = Call | More | Abort
ToParent = Call | Abort | Reply | Report | Held | Serving | Drained | Quit | Description | Recount
ToFront = Call | Abort | Reply | Held | Description | DeviceUp | DeviceLeaving | DeviceDown | Reconfigure | Closing
