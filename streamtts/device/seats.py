"""How many turns the device can keep gapless, from the audio that it is making.

A listener needs one second of audio each second, and so an engine slot only part of the time. A device carries
nearly as many listeners as it makes seconds of audio in a second, which may be more than it has slots, or fewer.
"""

from streamtts.device.engine.policy import CROWDED

# Shares of that speed that are promised. Real work may come in smaller chunks, and crosses the link. Turns that
# outnumber the slots need more to spare, as each must get far enough ahead to wait for its next slot.
WITH_A_SLOT_EACH, TAKING_TURNS = 0.85, 0.6
WINDOW_S = 2.0


def seats_at(xrt: float, slots: int) -> int:
    return max(1, min(slots, round(WITH_A_SLOT_EACH * xrt)), round(TAKING_TURNS * xrt))


def next_seats(seats: int, xrt: float, speaking: float, slots: int) -> int:
    """After a window in which `speaking` turns, on average, were given `xrt` audio seconds a second.

    A smaller batch makes less audio, so a device shows its limit only when it is nearly full, or is falling behind.
    """
    shown = seats_at(xrt, slots)
    if shown > seats:
        return (seats + shown + 1) // 2
    is_at_limit = speaking >= CROWDED * seats or speaking > max(xrt, seats / 2)
    return (seats + shown) // 2 if is_at_limit else seats


class SeatMeter:
    """Sums a window's audio, and the time for which live segments had all their text and wanted more."""

    def __init__(self, seats: int, now_s: float) -> None:
        self.seats = seats
        self._began_s = self._now_s = now_s
        self._audio_s = self._speaking_s = 0.0

    def record(self, speaking: int, audio_s: float, slots: int, now_s: float) -> None:
        """`speaking` has held since the last call."""
        self._speaking_s += speaking * (now_s - self._now_s)
        self._audio_s, self._now_s = self._audio_s + audio_s, now_s
        if (window_s := now_s - self._began_s) >= WINDOW_S:
            self.seats = next_seats(self.seats, self._audio_s / window_s, self._speaking_s / window_s, slots)
            self._began_s, self._audio_s, self._speaking_s = now_s, 0.0, 0.0
