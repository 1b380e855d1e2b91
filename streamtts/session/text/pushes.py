"""A queue of text that has yet to be read."""

from collections import deque
from typing import Any

JOINED_CHARS = 1024


def enqueue(queue: deque[Any], item: object) -> None:
    """Joins a short text to the next, as Python takes some 80 bytes to hold each."""
    if queue and isinstance(item, str) and isinstance(queue[-1], str) and len(queue[-1]) < JOINED_CHARS:
        queue[-1] += item
    else:
        queue.append(item)
