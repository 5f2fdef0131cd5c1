"""The operations of `cluster.state`. Values are opaque bytes, apart from counters."""

from supervisor.cluster import messages as wire
from supervisor.cluster.in_master.table import Table, cost
from supervisor.cluster.messages import COUNTER_MAX, COUNTER_MIN, MAX_BATCH_SIZE, StoreError


class Values:
    def __init__(self, budget: int) -> None:
        self.table = Table(budget, "--state-memory")

    def get(self, request: wire.Get, now: int) -> bytes | bytearray | None:
        entry = self.table.find(request.key, now)
        return None if entry is None else entry.value

    def get_many(self, request: wire.GetMany, now: int) -> list[bytes | bytearray | None]:
        entries = [self.table.find(key, now) for key in request.keys]
        if sum(len(entry.value) for entry in entries if entry) > MAX_BATCH_SIZE:
            raise StoreError.reply_too_large()
        return [entry.value if entry else None for entry in entries]

    def put(self, request: wire.Put, now: int) -> None:
        table, items, ttl, cache = self.table, request.items, request.ttl, request.cache
        table.reserve(sum([cost(key, len(value), ttl, cache) for key, value in items.items()]), items, now)
        for key, value in items.items():
            table.store(key, value, table.expiry_after(ttl, now), cache)

    def swap(self, request: wire.Swap, now: int) -> bytes | bytearray | bool | None:
        entry = self.table.find(request.key, now)
        if (found := entry.value if entry else None) != request.expected:
            return found
        expiry = self.table.expiry_after(request.ttl, now) or (entry.expiry if entry else 0)
        cache = request.cache or bool(entry and entry.last_use)
        self.table.write(request.key, request.value, expiry, cache, now)
        return True

    def incr(self, request: wire.Incr, now: int) -> int:
        entry = self.table.find(request.key, now)
        try:
            before = 0 if entry is None else int(entry.value)
        except ValueError:
            raise StoreError.cannot_count(request.key) from None
        count = before + request.amount
        if not (COUNTER_MIN <= count <= COUNTER_MAX and before <= COUNTER_MAX):
            raise StoreError.cannot_count(request.key)
        value = b"%d" % count
        if entry is None:
            self.table.write(request.key, value, self.table.expiry_after(request.ttl, now), False, now)
        elif len(value) == len(entry.value):
            entry.value = value
        else:
            self.table.write(request.key, value, entry.expiry, bool(entry.last_use), now)
        return count

    def delete(self, request: wire.Delete, now: int) -> int:
        existing = {key for key in request.keys if self.table.find(key, now)}
        for key in existing:
            self.table.remove(key)
        return len(existing)

    def list_keys(self, request: wire.ListKeys, now: int) -> list[object]:
        keys, following = self.table.page(request.cursor or request.prefix, now)
        if following is not None and not following.startswith(request.prefix):
            following = None
        return [[key for key in keys if key.startswith(request.prefix)], following]
