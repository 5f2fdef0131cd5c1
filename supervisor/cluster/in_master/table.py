"""Keys and values within a memory budget, with expiry and with eviction of what is marked as cache."""

import asyncio
import itertools
from collections.abc import Iterable
from time import monotonic_ns

import msgspec

from supervisor.cluster.in_master.sorted_map import SortedMap
from supervisor.cluster.messages import StoreError

SLICE_NS = 1_000_000
"""The longest that one piece of work may hold the master's loop."""
_SWEEP_INTERVAL = 1.0
# What CPython spends beside the bytes of a key and its value, and on a place in an index.
_ENTRY_COST = 200
_INDEX_COST = 100
_REMOVALS_PER_STEP = 64
_SERIAL_BITS = 24


class Postponed(Exception):
    """Some room was made and nothing else changed. Try the request again, after a pause if one is due."""


class Entry(msgspec.Struct, gc=False):
    value: bytes | bytearray
    expiry: int
    """The key in the expiry index, or 0: a deadline in nanoseconds above a serial that makes it unique."""
    last_use: int
    """The key in the eviction index, or 0 if this is not cache."""

    def has_expired(self, now: int) -> bool:
        return 0 < self.expiry >> _SERIAL_BITS <= now


def cost(key: str, length: int, expires: object, cache: object) -> int:
    # Other text takes up to four bytes a character, and as much again once it has been sent as UTF-8.
    key_size = len(key) if key.isascii() else 8 * len(key)
    return _ENTRY_COST + key_size + length + _INDEX_COST * (bool(expires) + bool(cache))


def _cost_of(key: str, entry: Entry) -> int:
    return cost(key, len(entry.value), entry.expiry, entry.last_use)


class Table:
    """`now` is always monotonic time in nanoseconds."""

    def __init__(self, budget: int, flag: str) -> None:
        self.count = 0
        self.memory = 0
        self._cache_memory = 0
        self._budget = budget
        self._flag = flag
        self._entries: SortedMap[str, Entry] = SortedMap()
        self._by_expiry: SortedMap[int, str] = SortedMap()
        self._by_use: SortedMap[int, str] = SortedMap()
        self._serials = itertools.count(1)

    def expiry_after(self, seconds: float | None, now: int) -> int:
        if seconds is None:
            return 0
        return (now + int(seconds * 1e9)) << _SERIAL_BITS | next(self._serials) % (1 << _SERIAL_BITS)

    def find(self, key: str, now: int) -> Entry | None:
        entry = self._entries.get(key)
        if entry is not None:
            if entry.expiry and entry.has_expired(now):
                self.remove(key)
                return None
            if entry.last_use:
                self._by_use.pop(entry.last_use)
                self._mark_used(key, entry)
        return entry

    def page(self, start: str, now: int) -> tuple[list[str], str | None]:
        entries, following = self._entries.page(start)
        return [key for key, entry in entries if not entry.has_expired(now)], following

    def reserve(self, needed: int, replaced: Iterable[str], now: int) -> None:
        """Return only if `needed` bytes fit once the `replaced` keys are gone."""
        if self.memory + needed <= self._budget:
            return
        # Finding a key also puts it last in line for eviction.
        old = [(_cost_of(key, entry), entry.last_use) for key in replaced if (entry := self.find(key, now))]
        shortage = self.memory + needed - sum(size for size, _ in old) - self._budget
        evictable = self._cache_memory - sum(size for size, cache in old if cache)
        if shortage <= 0:
            return
        if self.remove_expired(now):
            raise Postponed
        if shortage > evictable:
            raise StoreError.full(self._flag, self._budget)
        target = self.memory - shortage
        for _, key in self._by_use.first(_REMOVALS_PER_STEP):
            if self.memory > target:
                self.remove(key)
        raise Postponed

    def store(self, key: str, value: bytes | bytearray, expiry: int, cache: bool) -> None:
        """Add or replace an entry, after `reserve`."""
        entry = Entry(value, expiry, 0)
        if old := self._entries.put(key, entry):
            self._forget(key, old)
        size = cost(key, len(value), expiry, cache)
        self.count += 1
        self.memory += size
        if expiry:
            self._by_expiry.put(expiry, key)
        if cache:
            self._cache_memory += size
            self._mark_used(key, entry)

    def write(self, key: str, value: bytes, expiry: int, cache: bool, now: int) -> None:
        self.reserve(cost(key, len(value), expiry, cache), [key], now)
        self.store(key, value, expiry, cache)

    def remove(self, key: str) -> None:
        self._forget(key, self._entries.pop(key))

    def remove_expired(self, now: int) -> bool:
        """Remove a few expired entries, and say whether there were any."""
        count = self.count
        for expiry, key in self._by_expiry.first(_REMOVALS_PER_STEP):
            if expiry >> _SERIAL_BITS > now:
                break
            self.remove(key)
        return self.count < count

    def keep_sweeping(self, loop: asyncio.AbstractEventLoop) -> None:
        """From now on, remove expired entries even if nobody asks for them."""
        slice_end = monotonic_ns() + SLICE_NS
        while (has_more := self.remove_expired(now := monotonic_ns())) and now < slice_end:
            pass
        loop.call_later(0 if has_more else _SWEEP_INTERVAL, self.keep_sweeping, loop)

    def _mark_used(self, key: str, entry: Entry) -> None:
        entry.last_use = next(self._serials)
        self._by_use.put(entry.last_use, key)

    def _forget(self, key: str, entry: Entry) -> None:
        size = _cost_of(key, entry)
        self.count -= 1
        self.memory -= size
        if entry.expiry:
            self._by_expiry.pop(entry.expiry)
        if entry.last_use:
            self._cache_memory -= size
            self._by_use.pop(entry.last_use)
