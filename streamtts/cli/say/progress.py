"""How much of a long job has been spoken, and how long the rest will take, on standard error."""

import sys
from typing import Any

from tqdm import tqdm

PROGRESS_FROM_CHARS = 400


class Progress(tqdm):
    """Counts characters.

    Segments are made side by side and written in order, so the count comes in waves, and is true only at their crests.
    The estimate therefore goes by the best pace since the count was half of what it is.
    """

    def __init__(self, total_chars: int) -> None:
        self._chars_per_s, self._paced_at_chars = 0.0, 0.0
        super().__init__(
            total=total_chars,
            disable=total_chars < PROGRESS_FROM_CHARS,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            miniters=1,
            bar_format="{percentage:3.0f}% |{bar}| {elapsed} so far, {left} to go",
        )

    def advance(self, chars: int) -> None:
        if not self.disable:
            done, pace = self.n + chars, (self.n + chars) / max(self.format_dict["elapsed"], 1e-3)
            if pace >= self._chars_per_s or done > 2 * self._paced_at_chars:
                self._chars_per_s, self._paced_at_chars = pace, done
            self.update(chars)

    @property
    def format_dict(self) -> dict[str, Any]:
        fields = super().format_dict
        if not self._chars_per_s:
            return fields | {"left": "?"}
        return fields | {"left": self.format_interval(max(0, self.total / self._chars_per_s - fields["elapsed"]))}
