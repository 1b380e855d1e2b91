"""How much of the engine background segments may have. Pure functions."""

from collections.abc import Iterable
from typing import Protocol

# They start only while this much of the slots and of the KV cache is free, so a live segment never waits for one.
KEPT_FREE = 1 / 4
# A listener with less than this left to play is pressed, as one who has heard nothing yet always is.
PRESSED_S = 1.0
# While any is, a step has one background row for so many live ones.
LIVE_ROWS_FOR_EACH = 10


class Row(Protocol):
    @property
    def is_background(self) -> bool: ...

    @property
    def dry_at_s(self) -> float: ...


def may_start(free_slots: int, slots: int, positions_used: int, positions: int) -> bool:
    return free_slots > KEPT_FREE * slots and positions_used <= (1 - KEPT_FREE) * positions


def allowed_rows(running: Iterable[Row], now_s: float) -> int | None:
    """In the next step. None sets no limit. It is never 0, so that nothing starves."""
    live = [row.dry_at_s for row in running if not row.is_background]
    return max(1, len(live) // LIVE_ROWS_FOR_EACH) if live and min(live) < now_s + PRESSED_S else None
