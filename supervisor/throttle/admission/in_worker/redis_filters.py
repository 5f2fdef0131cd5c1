"""`throttle.Admission` in Redis: the hash key that machines share, and the union of their filters."""

import os
from collections.abc import Iterable

from supervisor.cluster.in_worker.redis.pipeline import Pipeline
from supervisor.cluster.messages import StoreError
from supervisor.throttle.admission.messages import FILTER_SIZE, HASH_KEY_SIZE

_EPOCH_SIZE = 8
_KEY_SECONDS = 3600

_AGREE = """
if redis.call('EXPIRE', KEYS[1], ARGV[2]) == 0 then redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2]) end
return {redis.call('GET', KEYS[1]), redis.call('TIME')}
"""
_ADD = """
local filter, version, draft = KEYS[1], KEYS[2], KEYS[3]
redis.call('SET', draft, ARGV[1])
redis.call('BITOP', 'OR', filter, filter, draft)
redis.call('DEL', draft)
local latest = redis.call('INCR', version)
redis.call('EXPIRE', filter, ARGV[2])
redis.call('EXPIRE', version, ARGV[2])
return latest
"""


class SharedFilters:
    def __init__(self, pipeline: Pipeline, key_prefix: str) -> None:
        self.epoch = ""
        """Changes when Redis loses the hash key, and with it all that has been sent."""
        self._pipeline = pipeline
        self._prefix = key_prefix + "admission:"

    async def agree_on_key(self, proposal: bytes) -> tuple[bytes, int]:
        """The first machine's hash key, and Redis's time in nanoseconds."""
        record, (seconds, microseconds) = await self._pipeline.run(
            _AGREE, [self._prefix + "key"], proposal + os.urandom(_EPOCH_SIZE), _KEY_SECONDS
        )
        if len(record) != HASH_KEY_SIZE + _EPOCH_SIZE:
            raise StoreError("type", f"{self._prefix}key in Redis was written by something else: delete it")
        self.epoch = record[HASH_KEY_SIZE:].hex()
        return record[:HASH_KEY_SIZE], int(seconds) * 10**9 + int(microseconds) * 1000

    async def versions(self, minutes: Iterable[int]) -> list[int]:
        found = await self._pipeline.call("MGET", *(f"{self._name(minute)}:version" for minute in minutes))
        return [int(version or 0) for version in found]

    async def add(self, minute: int, bits: bytes, lifetime: int) -> int:
        """Returns the filter's new version."""
        name = self._name(minute)
        version: int = await self._pipeline.run(
            _ADD, [name, f"{name}:version", f"{name}:draft"], bits, lifetime
        )
        return version

    async def read(self, minute: int) -> bytes:
        bits: bytes = await self._pipeline.call("GETRANGE", self._name(minute), 0, FILTER_SIZE - 1)
        return bits

    def _name(self, minute: int) -> str:
        return f"{self._prefix}{self.epoch}:{minute}"
