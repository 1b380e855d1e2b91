"""Accounts for the KV pool's pages, and for the voice prefixes that requests share. No torch."""

from collections import OrderedDict
from dataclasses import dataclass

from streamtts.ops.reference import PAGE


@dataclass
class Prefix:
    pages: list[int]
    users: int = 0


@dataclass
class Lease:
    key: bytes
    prefix_pages: int
    shared: Prefix | None
    own: list[int]


class Pages:
    """Only whole pages are shared, so nobody ever writes to one. Idle prefixes go when room is needed, oldest first."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._free = list(reversed(range(count)))
        self._prefixes: OrderedDict[bytes, Prefix] = OrderedDict()
        self._idle = 0  # pages of prefixes that have no user
        self._leases: dict[int, Lease] = {}

    @property
    def used(self) -> int:
        return self.count - len(self._free) - self._idle

    def reserve(self, slot: int, length: int, key: bytes, prefix_length: int) -> tuple[list[int], int] | None:
        """The slot's pages and how many positions in them are cached, or None if there is no room."""
        shared = self._prefixes.get(key)
        cached = shared.pages if shared else []
        needed = -(-length // PAGE) - len(cached)
        waking = len(cached) if shared and not shared.users else 0
        if needed > len(self._free) + self._idle - waking:
            return None
        if shared:
            shared.users += 1
            self._idle -= waking
            self._prefixes.move_to_end(key)
        while len(self._free) < needed:
            oldest = self._prefixes.pop(next(key for key, prefix in self._prefixes.items() if not prefix.users))
            self._idle -= len(oldest.pages)
            self._free += oldest.pages
        own = [self._free.pop() for _ in range(needed)]
        self._leases[slot] = Lease(key, prefix_length // PAGE, shared, own)
        return cached + own, len(cached) * PAGE

    def shrink(self, slot: int, length: int) -> None:
        lease = self._leases[slot]
        kept = -(-length // PAGE) - (len(lease.shared.pages) if lease.shared else 0)
        self._free += reversed(lease.own[kept:])
        del lease.own[kept:]

    def share_prefix(self, slot: int) -> None:
        lease = self._leases[slot]
        if lease.prefix_pages and lease.key not in self._prefixes:
            lease.shared = self._prefixes[lease.key] = Prefix(lease.own[: lease.prefix_pages], users=1)
            lease.own = lease.own[lease.prefix_pages :]

    def release(self, slot: int) -> None:
        lease = self._leases.pop(slot)
        self._free += reversed(lease.own)
        if lease.shared:
            lease.shared.users -= 1
            if not lease.shared.users:
                self._idle += len(lease.shared.pages)
