"""The operations of `cluster.state` in Redis.

Redis cannot be told which keys it may evict, so cache keys are listed in an index, scored by expiry, from
which the workers evict.
"""

import math
import re
from collections.abc import Awaitable
from typing import Any

from supervisor.cluster import messages as wire
from supervisor.cluster.in_worker.redis.pipeline import Argument, Pipeline

_SCAN_COUNT = 1000

# Redis checks its memory only at a script's first write, so that must be the one that needs room.
_INDEXING = """
local index = KEYS[1]
local function set_cache(key, is_cache)
    if not is_cache then return redis.call('ZREM', index, key) end
    local time, ttl = redis.call('TIME'), redis.call('PTTL', key)
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    redis.call('ZADD', index, ttl < 0 and now + 1e14 or now + ttl, key)
    for _, expired in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', now - 1000, 'LIMIT', 0, 10)) do
        redis.call('ZREM', index, expired)
    end
end
"""
_PUT = f"""{_INDEXING}
for n = 2, #KEYS do
    redis.call('SET', KEYS[n], ARGV[n + 1])
    if ARGV[1] ~= '0' then redis.call('PEXPIRE', KEYS[n], ARGV[1]) end
    set_cache(KEYS[n], ARGV[2] == '1')
end
"""
_SWAP = f"""{_INDEXING}
local found = redis.call('GET', KEYS[2])
if found ~= (ARGV[3] ~= '' and ARGV[3]) then return found end
redis.call('SET', KEYS[2], ARGV[4], 'KEEPTTL')
if ARGV[1] ~= '0' then redis.call('PEXPIRE', KEYS[2], ARGV[1]) end
set_cache(KEYS[2], ARGV[2] == '1' or (found and redis.call('ZSCORE', index, KEYS[2])))
return 1
"""
_INCR = """
local is_new = redis.call('EXISTS', KEYS[2]) == 0
redis.call('INCRBY', KEYS[2], ARGV[2])
if is_new then redis.call('ZREM', KEYS[1], KEYS[2]) end
if is_new and ARGV[1] ~= '0' then redis.call('PEXPIRE', KEYS[2], ARGV[1]) end
return redis.call('GET', KEYS[2]) -- As text: Lua's numbers have only 53 bits.
"""
_DELETE = """
redis.call('ZREM', unpack(KEYS))
return redis.call('DEL', unpack(KEYS, 2))
"""
_GET_MANY = """
local size = 0
for _, key in ipairs(KEYS) do size = size + redis.call('STRLEN', key) end
return size <= tonumber(ARGV[1]) and redis.call('MGET', unpack(KEYS))
"""
_EVICT = """
local freed, count = 0, 0
while freed < tonumber(ARGV[1]) and count < 1000 do
    local key = redis.call('ZPOPMIN', KEYS[1])[1]
    if not key then break end
    freed, count = freed + redis.call('STRLEN', key) + 100, count + 1
    redis.call('DEL', key)
end
return count
"""
_EVICTION_SIZE = 256 * 1024


def milliseconds(seconds: float | None) -> int:
    return 0 if seconds is None else math.ceil(seconds * 1000)


class RedisValues:
    def __init__(self, pipeline: Pipeline, key_prefix: str) -> None:
        self._pipeline = pipeline
        self._prefix = key_prefix + "state:"
        self._cache_index = key_prefix + "cache"

    async def get(self, request: wire.Get) -> Any:
        return await self._pipeline.call("GET", self._prefix + request.key)

    async def get_many(self, request: wire.GetMany) -> Any:
        if not request.keys:
            return []
        keys = [self._prefix + key for key in request.keys]
        if (values := await self._pipeline.run(_GET_MANY, keys, wire.MAX_BATCH_SIZE)) is None:
            raise wire.StoreError.reply_too_large()
        return values

    async def put(self, request: wire.Put) -> None:
        items = request.items
        await self._write(_PUT, list(items), milliseconds(request.ttl), int(request.cache), *items.values())

    async def swap(self, request: wire.Swap) -> Any:
        options = milliseconds(request.ttl), int(request.cache)
        found = await self._write(_SWAP, [request.key], *options, request.expected or b"", request.value)
        return True if isinstance(found, int) else found

    async def incr(self, request: wire.Incr) -> int:
        try:
            return int(await self._write(_INCR, [request.key], milliseconds(request.ttl), request.amount))
        except wire.StoreError as rejection:
            raise (
                wire.StoreError.cannot_count(request.key) if rejection.reason == "type" else rejection
            ) from None

    async def delete(self, request: wire.Delete) -> Any:
        return await self._write(_DELETE, request.keys) if request.keys else 0

    async def list_keys(self, request: wire.ListKeys) -> list[object]:
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._prefix + request.prefix) + "*"
        cursor, keys = await self._pipeline.call(
            "SCAN", request.cursor or "0", "MATCH", pattern, "COUNT", _SCAN_COUNT
        )
        names = [key.decode(errors="replace").removeprefix(self._prefix) for key in keys]
        return [names, None if cursor == b"0" else cursor.decode()]

    async def evict(self) -> bool:
        """Evict some cache, and say whether there was any."""
        return bool(await self._pipeline.run(_EVICT, [self._cache_index], _EVICTION_SIZE))

    def _write(self, script: str, keys: list[str], *arguments: Argument) -> Awaitable[Any]:
        return self._pipeline.run(
            script, [self._cache_index, *(self._prefix + key for key in keys)], *arguments
        )
