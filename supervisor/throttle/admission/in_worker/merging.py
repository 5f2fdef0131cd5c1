"""Merges this instance's filters with those of other machines. One worker does it, in the background."""

import asyncio
import logging
import time

from supervisor.cluster.errors import ClusterError
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.messages import StoreError, next_id
from supervisor.throttle.admission import messages as wire
from supervisor.throttle.admission.filters import MINUTE_NS, WINDOW, Filters, Generation
from supervisor.throttle.admission.in_worker.redis_filters import SharedFilters

_INTERVAL = 1.0
_WARNING_INTERVAL = 60.0

_log = logging.getLogger("supervisor.throttle")


class Merger:
    def __init__(self, link: Link, filters: Filters) -> None:
        assert link.redis
        self._link = link
        self._filters = filters
        # The filters get a pipeline of their own, so that no request's command waits behind one.
        self._shared = SharedFilters(link.redis.new_pipeline(), link.redis.key_prefix)
        self._sent: dict[int, int] = {}
        """By minute, this instance's count of users when its filter was last sent."""
        self._merged: dict[int, int] = {}
        """By minute, the version in Redis that this instance has all of."""
        self._basis: object = None
        self._next_warning = 0.0

    async def run(self) -> None:
        while not self._link.closed:
            try:
                if await self._link.call_master(wire.LeadMerging(next_id())):
                    await self._exchange()
            except (StoreError, ClusterError) as error:
                self._warn(str(error))
            await asyncio.sleep(_INTERVAL)

    async def _exchange(self) -> None:
        key, redis_time = await self._shared.agree_on_key(bytes(self._filters.active.key))
        # Machines count minutes by Redis's clock, or each would pass its users on to the other's next minute.
        index = await self._link.call_master(wire.AdoptKey(next_id(), key, redis_time - time.monotonic_ns()))
        if index is None:
            self._warn(f"the hash key has changed twice within {WINDOW} minutes")
            return
        generation = self._filters.generations[index]
        window = generation.window()
        if self._basis != (basis := (index, self._shared.epoch)):
            self._basis, self._sent, self._merged = basis, {}, {}
        self._sent = {minute: self._sent.get(minute, 0) for minute in window}
        self._merged = {minute: self._merged.get(minute, 0) for minute in window}
        for minute, version in zip(window, await self._shared.versions(window), strict=True):
            is_lost = version < max(self._merged[minute], 1) and generation.filter(minute) is not None
            if (count := generation.count(minute)) != self._sent[minute] or is_lost:
                version = await self._send(generation, minute)
                self._sent[minute] = count
            if version != self._merged[minute]:
                await self._fetch(generation, minute)
                self._merged[minute] = version

    async def _send(self, generation: Generation, minute: int) -> int:
        lifetime = (WINDOW + 1 + minute - generation.minute()) * MINUTE_NS // 10**9
        version = await self._shared.add(minute, bytes(generation.filter(minute) or b""), max(lifetime, 1))
        if version == self._merged[minute] + 1:  # No other machine has written meanwhile.
            self._merged[minute] = version
        return version

    async def _fetch(self, generation: Generation, minute: int) -> None:
        bits = await self._shared.read(minute)
        # A piece at a time, so that the master never pauses for long.
        for start in range(0, len(bits), wire.FILTER_PIECE_SIZE):
            piece = bits[start : start + wire.FILTER_PIECE_SIZE]
            await self._link.call_master(wire.MergeFilter(next_id(), generation.index, minute, start, piece))

    def _warn(self, cause: str) -> None:
        if (now := time.monotonic()) >= self._next_warning:
            self._next_warning = now + _WARNING_INTERVAL
            _log.warning("Admission cannot learn of other machines' users, and will keep trying: %s", cause)
