"""The devices that are up, and which of them a turn is to speak on."""

from collections import OrderedDict
from dataclasses import dataclass, field

from streamtts.link.calls import Line
from streamtts.link.speech import Stats

REMEMBERED_VOICES = 256
# A device that has a turn's voice gets the turn unless it is fuller than another by this much of its seats.
WORTH_A_VOICE = 0.1


@dataclass(eq=False)
class Member:
    """One run of a device. When it is started again, it is a new member with the same index."""

    index: int
    line: Line
    path: str
    seats: int
    taken: int = 0
    stats: Stats = field(default_factory=Stats)
    voices: OrderedDict[str, None] = field(default_factory=OrderedDict)

    def cost(self, voice: str) -> tuple[bool, float]:
        return self.taken >= self.seats, self.taken / self.seats - WORTH_A_VOICE * (voice in self.voices)

    def remember(self, voice: str) -> None:
        self.voices[voice] = None
        self.voices.move_to_end(voice)
        if len(self.voices) > REMEMBERED_VOICES:
            self.voices.popitem(last=False)


def pick(members: list[Member], voice: str) -> Member:
    member = min(members, key=lambda member: member.cost(voice))
    member.remember(voice)
    return member
