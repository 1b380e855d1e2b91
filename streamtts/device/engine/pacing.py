"""When to launch the step that follows the one in flight: as late as keeps the device busy.

A request can only join a step that has not been launched. If each were launched as the one before it began, every
new request would wait a whole step longer.
"""

from collections import deque

# A launch may take longer than any of late, and a sleeping thread must first wake and get the GIL.
LAUNCH_MARGIN, WAKING_S = 1.5, 0.0002
REMEMBERED_STEPS = 8


class Pacer:
    def __init__(self) -> None:
        self._steps_s: deque[float] = deque([0.0], REMEMBERED_STEPS)
        self._launches_s: deque[float] = deque([0.0], REMEMBERED_STEPS)

    def record(self, step_s: float, launch_s: float) -> None:
        self._steps_s.append(step_s)
        self._launches_s.append(launch_s)

    def slack_s(self) -> float:
        """How long after a step begins the next launch can wait."""
        return min(self._steps_s) - LAUNCH_MARGIN * max(self._launches_s) - WAKING_S
