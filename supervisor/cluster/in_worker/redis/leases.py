"""Locks in Redis: a queue ordered by ticket, in which the first `limit` places hold.

Every place is a lease that its worker renews. The ticket is the fencing token.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from supervisor.cluster.in_worker.loops import BACKEND_TASK
from supervisor.cluster.in_worker.redis.pipeline import Pipeline
from supervisor.cluster.in_worker.redis.subscriber import Subscriber
from supervisor.cluster.messages import Acquire, ClusterMessage, Delivery, Ended, Granted, StoreError, next_id

_RENEWALS_PER_LEASE = 5
# A holder gives up early, to leave it time to stop and to allow for clocks that run at different rates.
_TRUSTED_PART = 0.9

_SCRIPT = """
local queue, leases, last_ticket = KEYS[1], KEYS[2], KEYS[3]
local action, member, limit, lease, wake = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function remove(leaver)
    local place = redis.call('ZRANK', queue, leaver)
    redis.call('ZREM', queue, leaver)
    redis.call('ZREM', leases, leaver)
    local heir = place and place < limit and redis.call('ZRANGE', queue, limit - 1, limit - 1)[1]
    if heir then
        local worker, registration = string.match(heir, '^(.*)/(%d+)$')
        redis.call('PUBLISH', wake .. worker, registration)
    end
end

-- A script that begins with a removal may go on to write in a full Redis, so locks keep working there.
redis.call('ZREM', leases, '')
for _, lapsed in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', now)) do remove(lapsed) end
if action == 'leave' then
    remove(member)
    return 0
end

local ticket = tonumber(redis.call('ZSCORE', queue, member))
if not ticket then
    if action == 'renew' then return 0 end
    if action == 'try' and redis.call('ZCARD', queue) >= limit then return 0 end
    -- The clock keeps tickets rising even if Redis restarts empty.
    ticket = math.max((tonumber(redis.call('GET', last_ticket)) or 0) + 1, time[1] * 1000000 + time[2])
    redis.call('SET', last_ticket, string.format('%.0f', ticket))
    redis.call('ZADD', queue, string.format('%.0f', ticket), member)
end
redis.call('ZADD', leases, now + lease, member)
local last_end = redis.call('ZRANGE', leases, -1, -1, 'WITHSCORES')[2]
redis.call('PEXPIREAT', queue, last_end)
redis.call('PEXPIREAT', leases, last_end)
return redis.call('ZRANK', queue, member) < limit and ticket or 0
"""


@dataclass(slots=True)
class _Place:
    request: Acquire
    trusted_until: float = 0
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    keeper: asyncio.Task[None] | None = None


@dataclass
class Leases:
    _pipeline: Pipeline
    _subscriber: Subscriber
    _emit: Callable[[ClusterMessage], None]
    _key_prefix: str
    _wake_prefix: str
    """With a worker's id, it names the channel on which that worker is told that its turn has come."""
    _worker_id: str
    _duration: float
    _places: dict[int, _Place] = field(default_factory=dict)
    _wake_subscription: asyncio.Future[None] | None = None

    def has_lapsed(self, registration: int) -> bool:
        place = self._places.get(registration)
        return place is not None and time.monotonic() >= place.trusted_until

    async def acquire(self, request: Acquire) -> int | None:
        place = self._places[request.id] = _Place(request)
        token = await self._visit(place, "wait" if request.wait else "try")
        if not token and not request.wait:
            self._places.pop(request.id, None)
        elif request.id in self._places:
            place.keeper = asyncio.create_task(self._keep(place, is_held=bool(token)), name=BACKEND_TASK)
        return token or None

    async def abandon(self, registration: int) -> None:
        if place := self._places.pop(registration, None):
            if place.keeper:
                place.keeper.cancel()
            await self._visit(place, "leave")

    async def close(self) -> None:
        """Stop renewing. What is still held may be in use until the process exits, so it is left to lapse."""
        keepers = [place.keeper for place in self._places.values() if place.keeper]
        for keeper in keepers:
            keeper.cancel()
        await asyncio.gather(*keepers, return_exceptions=True)

    async def _visit(self, place: _Place, action: str) -> int:
        """Renew the place and return its ticket if it holds, or else 0."""
        request, prefix, sent_at = place.request, self._key_prefix, time.monotonic()
        ticket: int = await self._pipeline.run(
            _SCRIPT,
            [f"{prefix}queue:{request.name}", f"{prefix}leases:{request.name}", f"{prefix}ticket"],
            action,
            f"{self._worker_id}/{request.id}",
            request.limit,
            round(self._duration * 1000),
            self._wake_prefix,
        )
        if ticket:
            place.trusted_until = sent_at + self._duration * _TRUSTED_PART
        return ticket

    async def _keep(self, place: _Place, is_held: bool) -> None:
        registration = place.request.id
        if not is_held:
            try:
                self._emit(Granted(registration, await self._wait_for_turn(place)))
            except StoreError as rejection:
                self._emit(Ended(registration, "unavailable", str(rejection)))
                return
        self._emit(Ended(registration, "lost", await self._renew_until_lost(place)))

    async def _wait_for_turn(self, place: _Place) -> int:
        while True:
            await self._listen_for_wakes()
            place.woken.clear()
            if (ticket := await self._visit(place, "wait")) and not self.has_lapsed(place.request.id):
                return ticket
            with suppress(TimeoutError):
                async with asyncio.timeout(self._duration / _RENEWALS_PER_LEASE):
                    await place.woken.wait()

    async def _renew_until_lost(self, place: _Place) -> str:
        with suppress(TimeoutError):
            while (left := place.trusted_until - time.monotonic()) > 0:
                async with asyncio.timeout(left):
                    await asyncio.sleep(min(self._duration / _RENEWALS_PER_LEASE, left / 2))
                    # A renewal is safe to repeat, so a short outage costs nothing.
                    with suppress(StoreError):
                        if not await self._visit(place, "renew"):
                            return "Redis no longer has its lease"
        return "its lease ran out, because Redis was out of reach or the event loop was blocked"

    async def _listen_for_wakes(self) -> None:
        known = self._wake_subscription
        if known is None or (known.done() and known.exception()):
            channel = self._wake_prefix + self._worker_id
            known = self._wake_subscription = self._subscriber.subscribe(next_id(), channel, self._on_wake)
        await asyncio.shield(known)

    def _on_wake(self, event: ClusterMessage) -> None:
        if not isinstance(event, Delivery):
            self._wake_subscription = None
            for waiter in self._places.values():
                waiter.woken.set()
        elif event.payload.isdigit() and (place := self._places.get(int(event.payload))):
            place.woken.set()
