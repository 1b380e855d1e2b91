"""A bound on the sum of what clients make the server hold in memory, and on each key's part of it."""

from collections import Counter
from collections.abc import Callable

from streamtts.link.errors import SpeechError
from streamtts.link.messages import Held

# A holder is never refused this much, so a few greedy clients cannot shut out everyday ones.
ALLOWANCE_BYTES = 64 << 10
# The most that Python takes to hold a character.
BYTES_PER_CHAR = 4
# The other fronts are told whenever a key's holdings have changed by this part of the budget.
NEWS = 1 / 256


class Budget:
    """One for the whole server. Each front keeps its own count, and hears of the others' a moment late."""

    def __init__(
        self, name: str, limit_bytes: int, least_share_bytes: int = 0, tell: Callable[[Held], None] = lambda held: None
    ) -> None:
        self.name, self._limit_bytes, self._least_share_bytes, self._tell = name, limit_bytes, least_share_bytes, tell
        # Of what the other keys leave, the part that each may hold.
        self.shares: dict[str, float] = {}
        self.used_bytes = 0
        self._here: Counter[str] = Counter()
        self._told: Counter[str] = Counter()
        self._elsewhere: Counter[str] = Counter()

    def hear(self, held: Held) -> None:
        self._elsewhere[held.key_name] = held.size_bytes

    def check(self, key_name: str, growth_bytes: int) -> None:
        own_bytes = self._here[key_name] + self._elsewhere[key_name]
        left_bytes = self._limit_bytes - (self.used_bytes + self._elsewhere.total() - own_bytes)
        if own_bytes + growth_bytes > left_bytes:
            raise SpeechError("overloaded", f"the server holds as much for its clients as it may ({self.name})")
        if own_bytes + growth_bytes > max(self.shares.get(key_name, 1) * left_bytes, self._least_share_bytes):
            raise SpeechError("overloaded", f"this API key has its share of the server's memory ({self.name})")

    def add(self, key_name: str, growth_bytes: int) -> None:
        self.used_bytes += growth_bytes
        self._here[key_name] = size_bytes = self._here[key_name] + growth_bytes
        told_bytes = self._told[key_name]
        if abs(size_bytes - told_bytes) >= NEWS * self._limit_bytes or (told_bytes and not size_bytes):
            self._told[key_name] = size_bytes
            self._tell(Held(self.name, key_name, size_bytes))


class Holding:
    """One turn's or one request's part of a budget. Its owner must `resize` it to 0 in the end."""

    def __init__(self, budget: Budget, key_name: str = "") -> None:
        self._budget, self._key_name = budget, key_name
        self.size_bytes = 0

    def resize(self, size_bytes: int) -> None:
        """Raises SpeechError, and stays as it was, if growing would pass the budget."""
        if growth_bytes := size_bytes - self.size_bytes:
            if growth_bytes > 0 and size_bytes > ALLOWANCE_BYTES:
                self._budget.check(self._key_name, growth_bytes)
            self._budget.add(self._key_name, growth_bytes)
            self.size_bytes = size_bytes

    def grow(self, size_bytes: int) -> None:
        self.resize(self.size_bytes + size_bytes)
