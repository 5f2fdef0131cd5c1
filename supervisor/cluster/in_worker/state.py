"""`cluster.state`."""

import enum
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, Final

from supervisor.cluster import messages as wire
from supervisor.cluster.errors import LimitExceeded, WrongType
from supervisor.cluster.in_worker.arguments import checked_integer, checked_name, checked_ttl
from supervisor.cluster.in_worker.codec import decode, encode
from supervisor.cluster.in_worker.current import current_link
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.messages import COUNTER_MIN, MAX_BATCH_KEYS, MAX_BATCH_SIZE, Get, Incr, next_id

_SWAP_ATTEMPTS = 8


class _Missing(enum.Enum):
    MISSING = enum.auto()


MISSING: Final = _Missing.MISSING
"""Stands for a key with no value, where None would be a value."""


class SharedState:
    """Each call is atomic. `type=` is any type that msgspec can decode; `ttl` is in seconds."""

    def __init__(self, link: Callable[[], Link]) -> None:
        self._link = link

    async def get(self, key: str, default: Any = None, *, type: Any = None) -> Any:
        data = await self._link().call(Get(next_id(), checked_name(key)))
        return default if data is None else decode(data, type)

    async def get_many(self, keys: Iterable[str], *, type: Any = None) -> dict[str, Any]:
        """The keys that have a value, with their values."""
        names = _checked_keys(keys)
        found = await self._link().call(wire.GetMany(next_id(), names), sum(map(len, names)))
        return {key: decode(data, type) for key, data in zip(names, found, strict=True) if data is not None}

    async def set(
        self, key: str, value: object, *, ttl: float | None = None, cache: bool = False, type: Any = None
    ) -> None:
        """With `cache`, a full store may evict the key."""
        await self._put({checked_name(key): encode(value, type)}, ttl, cache)

    async def set_many(
        self, items: Mapping[str, object], *, ttl: float | None = None, cache: bool = False, type: Any = None
    ) -> None:
        """Write all of them or none."""
        pairs = zip(_checked_keys(items), items.values(), strict=True)
        await self._put({key: encode(value, type) for key, value in pairs}, ttl, cache)

    async def set_if_absent(
        self, key: str, value: object, *, ttl: float | None = None, cache: bool = False, type: Any = None
    ) -> bool:
        return await self.compare_and_set(key, MISSING, value, ttl=ttl, cache=cache, type=type)

    async def compare_and_set(
        self,
        key: str,
        expected: object,
        new: object,
        *,
        ttl: float | None = None,
        cache: bool = False,
        type: Any = None,
    ) -> bool:
        """Write `new` if the value equals `expected`. The key keeps its expiry unless `ttl` is given."""
        key, ttl, data = checked_name(key), checked_ttl(ttl), encode(new, type)
        old = None if expected is MISSING else encode(expected, type)
        for _ in range(_SWAP_ATTEMPTS):
            request = wire.Swap(next_id(), key, old, data, ttl, bool(cache))
            found = await self._link().call(request, len(data) + len(old or b""))
            if found is True:
                return True
            # The back end compares bytes, and equal dicts or sets can differ in order.
            if old is None or found is None or not _equals(found, expected, type):
                break
            old = found
        return False

    async def incr(self, key: str, amount: int = 1, *, ttl: float | None = None) -> int:
        """Add to a counter and return it. A missing key starts from 0, and only then does `ttl` apply."""
        request = Incr(
            next_id(),
            checked_name(key),
            checked_integer(amount, "amount", COUNTER_MIN),
            None if ttl is None else checked_ttl(ttl),
        )
        count: int = await self._link().call(request)
        return count

    async def delete(self, key: str) -> bool:
        """Say whether the key had a value."""
        return bool(await self.delete_many([key]))

    async def delete_many(self, keys: Iterable[str]) -> int:
        """Say how many of the keys had a value."""
        names = _checked_keys(keys)
        count: int = await self._link().call(wire.Delete(next_id(), names), sum(map(len, names)))
        return count

    async def keys(self, prefix: str = "", *, limit: int = 100_000) -> list[str]:
        """The sorted keys that start with `prefix`. More than `limit` of them is an error."""
        found = set()
        async for key in self.scan(prefix):
            found.add(key)
            if len(found) > limit:
                raise LimitExceeded(f"more than {limit} keys start with {prefix!r}: use state.scan()")
        return sorted(found)

    async def scan(self, prefix: str = "") -> AsyncIterator[str]:
        """Yield any number of keys, a page at a time. It is no snapshot: writes go on meanwhile."""
        prefix, cursor = checked_name(prefix, "prefix"), None
        while True:
            keys, cursor = await self._link().call(wire.ListKeys(next_id(), prefix, cursor))
            for key in keys:
                yield key
            if cursor is None:
                return

    async def _put(self, items: dict[str, bytes], ttl: float | None, cache: bool) -> None:
        size = sum(map(len, items.values()))
        if size > MAX_BATCH_SIZE:
            raise LimitExceeded(f"values of {size} bytes in one call are over the limit of {MAX_BATCH_SIZE}")
        request = wire.Put(next_id(), items, checked_ttl(ttl), bool(cache))
        await self._link().call(request, size + sum(map(len, items)))


def _checked_keys(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str):
        raise TypeError("expected several keys, not one str")
    names = [checked_name(key) for key in keys]
    if len(names) > MAX_BATCH_KEYS:
        raise LimitExceeded(f"{len(names)} keys in one call are over the limit of {MAX_BATCH_KEYS}")
    return names


def _equals(data: bytes, expected: object, as_type: Any) -> bool:
    try:
        return bool(decode(data, as_type) == expected)
    except WrongType:
        return False


state = SharedState(current_link)
