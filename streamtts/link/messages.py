"""What crosses the link. A front makes calls, each with an id of its own, and the device replies to them."""

import numpy as np
from msgspec import Struct

from streamtts.link.speech import Audio, Encoded, Ending, Feed, ModelInfo, Sampled, SegmentRequest, VoicePrompt


class _Message(Struct, tag=True):
    pass


class OpenSocket(_Message):
    """Asks for a place under `limits.sockets`. Like the next two, it is `Granted` and then held until aborted."""


class OpenTurn(_Message):
    pass


class TakeSeat(_Message):
    key_name: str
    # The turn has been heard already, and goes ahead of new ones.
    resuming: bool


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


class Scrape(_Message):
    accept: str


class Call(_Message):
    id: int
    body: OpenSocket | OpenTurn | TakeSeat | Speak | Encode | CheckVoice | Scrape


class More(_Message):
    """More text for a `Speak` that is growing."""

    id: int
    feed: Feed


class Abort(_Message):
    """Stops a call, and frees what it holds."""

    id: int


class Report(_Message, kw_only=True):
    """What is logged and counted of a turn: nothing that its client wrote."""

    protocol: str
    outcome: str
    key_name: str = ""
    chars: int = 0
    segments: int = 0
    audio_s: float = 0.0
    first_audio_s: float | None = None
    underruns: int = 0


class Serving(_Message):
    """The front is taking connections."""


class Drained(_Message):
    """The front's turns are over. It goes on answering probes until every front's are."""


class Granted(_Message):
    pass


class Failed(_Message):
    code: str
    message: str


class Scraped(_Message):
    body: bytes
    content_type: str


Event = Granted | Audio | Sampled | Ending | Encoded | Scraped | Failed | None
# Any other event is its call's last.
ONGOING = (Granted, Audio, Sampled)


class Reply(_Message):
    id: int
    event: Event


class Description(_Message):
    """The device's first message."""

    info: ModelInfo
    frames_per_second: float
    voices: dict[str, VoicePrompt | None]
    seats: int
    queued_turns: int


class Closing(_Message):
    """No new turn may open. Unless it is a drain, the open ones fail too."""

    drain: bool
    failure: str | None = None


ToDevice = Call | More | Abort | Report | Serving | Drained
ToFront = Description | Reply | Closing
