"""Speed without a change of pitch, by waveform-similarity overlap-add (WSOLA).

FFmpeg's `atempo` does the same, but holds back a whole chunk. Fed 20 ms at a time at speed 1.2, it still holds back
33 ms where this holds 7 to 20, takes twice the CPU time, and misses the exact length that word times rely on.
"""

import numpy as np

HOP_S = 0.015
# Either side of a hop's nominal place: together, one period of a 50 Hz voice.
SEARCH_S = 0.010


class Stretcher:
    """Each hop of output fades from the input that followed the last hop into the most similar input near its own time.

    Positions count samples since the last flush, so the output does not depend on how the input was cut.
    """

    def __init__(self, sample_rate: int, speed: float) -> None:
        self._speed = speed
        self._hop = round(sample_rate * HOP_S)
        self._search = round(sample_rate * SEARCH_S)
        self._fade_in = (np.sin(np.linspace(0, np.pi / 2, self._hop)) ** 2).astype(np.float32)
        self._reset()

    def _reset(self) -> None:
        self._buffer = np.zeros(0, np.float32)
        self._dropped = 0
        self._produced = 0
        # Where the input goes on after the last hop.
        self._follower = 0

    def push(self, samples: np.ndarray) -> np.ndarray:
        self._buffer = np.concatenate([self._buffer, samples])
        received = self._dropped + len(self._buffer)
        hops = []
        while self._needed() <= received:
            hops.append(self._next_hop())
        keep_from = max(min(self._follower, self._nominal() - self._search), 0)
        self._buffer = self._buffer[keep_from - self._dropped :]
        self._dropped = keep_from
        return np.concatenate(hops) if hops else np.zeros(0, np.float32)

    def flush(self) -> np.ndarray:
        """Returns the rest, which brings the output to exactly the input's length over the speed."""
        owed = round((self._dropped + len(self._buffer)) / self._speed) - self._produced
        rest = self.push(np.zeros(4 * self._hop + self._search, np.float32))[:owed]
        self._reset()
        return rest

    def _nominal(self) -> int:
        return round(self._produced * self._speed)

    def _needed(self) -> int:
        # The last term keeps the output from running past the length that a flush will owe.
        reach = max(self._follower, self._nominal() + self._search) + self._hop
        return max(reach, round((self._produced + self._hop) * self._speed) + 1)

    def _read(self, start: int, count: int) -> np.ndarray:
        return self._buffer[start - self._dropped :][:count]

    def _next_hop(self) -> np.ndarray:
        first, last = max(self._nominal() - self._search, 0), self._nominal() + self._search
        outgoing = self._read(self._follower, self._hop)
        if first <= self._follower <= last:
            # Nothing matches better than the input's own continuation.
            start, hop = self._follower, outgoing
        else:
            candidates = self._read(first, last - first + self._hop)
            energy = np.concatenate([[0], np.square(candidates, dtype=np.float64).cumsum()])
            similarity = np.correlate(candidates, outgoing) / np.sqrt(energy[self._hop :] - energy[: -self._hop] + 1e-9)
            start = first + int(similarity.argmax())
            hop = outgoing + self._fade_in * (self._read(start, self._hop) - outgoing)
        self._follower = start + self._hop
        self._produced += self._hop
        return hop
