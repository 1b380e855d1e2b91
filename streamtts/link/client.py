"""A front's end of the link: all that a session knows of the parent and the devices."""

import zlib
from collections.abc import Callable

from streamtts.link.calls import Job, Line, Send
from streamtts.link.errors import SpeechError
from streamtts.link.messages import (
    Call,
    CheckVoice,
    Closing,
    Description,
    DeviceDown,
    DeviceLeaving,
    Encode,
    Held,
    OpenSocket,
    Reconfigure,
    Reply,
    ToFront,
)
from streamtts.link.speech import Encoded, VoicePrompt


class Link:
    """`send` reaches the parent, whose messages are handed to `receive`. Every refusal is a SpeechError."""

    description: Description

    def __init__(self, send: Send) -> None:
        self.send, self.parent = send, Line(send)
        # By index. One that is lost stays until it is replaced, as a seat on it may have been granted.
        self.devices: dict[int, Line] = {}
        self.on_notice: Callable[[Closing | Held | Reconfigure], None] = lambda notice: None

    @property
    def has_device(self) -> bool:
        return any(device.is_serving for device in self.devices.values())

    async def open_socket(self, key_name: str) -> Job:
        """The place is held until the job is cancelled."""
        job = self.parent.call(OpenSocket(key_name))
        try:
            await job.next_event()
        except BaseException:
            job.cancel()
            raise
        return job

    async def encode(self, clip: Encode) -> Encoded | None:
        return await self._device_for(clip.sha256).ask(clip)

    async def check_voice(self, reference: VoicePrompt) -> None:
        await self._device_for("").ask(CheckVoice(reference))

    def receive(self, message: ToFront) -> None:
        match message:
            case Reply():
                self.parent.receive(message)
            case Call():  # a ping
                self.send(Reply(message.id, None))
            case Description():
                self.description = message
            case DeviceLeaving(index):
                self.devices[index].is_serving = False
            case DeviceDown(index):
                self.devices[index].lose()
            case Closing() | Held() | Reconfigure():
                self.on_notice(message)

    def _device_for(self, sha256: str) -> Line:
        """Every front picks the same one, so a clip is encoded once."""
        if not (serving := [device for _, device in sorted(self.devices.items()) if device.is_serving]):
            raise SpeechError("overloaded", "the model is being started again")
        return serving[zlib.crc32(sha256.encode()) % len(serving)]
