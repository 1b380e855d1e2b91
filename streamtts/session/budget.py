"""A bound on the sum of what clients make a front hold in memory."""

from streamtts.link.errors import SpeechError

# A holder is never refused this much, so a few greedy clients cannot shut out everyday ones.
ALLOWANCE_BYTES = 64 << 10
# The most that Python takes to hold a character.
BYTES_PER_CHAR = 4


class Budget:
    def __init__(self, limit_bytes: int, key: str) -> None:
        self.limit_bytes, self.key = limit_bytes, key
        self.used_bytes = 0


class Holding:
    """One turn's or one request's part of a budget. Its owner must `resize` it to 0 in the end."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size_bytes = 0

    def resize(self, size_bytes: int) -> None:
        """Raises SpeechError, and stays as it was, if growing would pass the budget."""
        budget, growth = self._budget, size_bytes - self.size_bytes
        if growth > 0 and size_bytes > ALLOWANCE_BYTES and budget.used_bytes + growth > budget.limit_bytes:
            raise SpeechError("overloaded", f"the server holds as much for its clients as it may ({budget.key})")
        budget.used_bytes += growth
        self.size_bytes = size_bytes

    def grow(self, size_bytes: int) -> None:
        self.resize(self.size_bytes + size_bytes)
