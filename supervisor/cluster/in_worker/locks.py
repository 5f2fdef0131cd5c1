"""`cluster.lock` and `cluster.semaphore`."""

import asyncio
from collections.abc import Hashable
from contextlib import suppress

from supervisor.cluster.errors import BY_REASON, LeaseLost, Unavailable, WaitTimeout
from supervisor.cluster.in_worker.arguments import checked_integer, checked_name, checked_seconds
from supervisor.cluster.in_worker.current import current_link
from supervisor.cluster.in_worker.loops import fail, resolve
from supervisor.cluster.messages import Acquire, Ended, Granted, next_id

DEFAULT_TIMEOUT = 30.0


class Hold:
    """One turn at a lock or semaphore."""

    token: int
    """The fencing token: a later holder of the same lock has a higher one."""

    def __init__(self, kind: str, name: str) -> None:
        self.waited = False
        """Whether others were ahead."""
        self._link = current_link()
        self._id = next_id()
        self._key = f"{kind}:{name}"
        self._label = f"{kind} {name!r}"
        self._loss: str | None = None
        self._guarded: asyncio.Task[object] | None = None
        self._earlier_cancellations = 0

    @property
    def lost(self) -> bool:
        """Whether the lease has run out. True even if a blocked loop has not heard of it yet."""
        redis = self._link.redis
        return self._loss is not None or (redis is not None and redis.leases.has_lapsed(self._id))

    async def _acquire(self, limit: int, timeout: float | None) -> None:
        self._granted: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        reply = self._link.register(Acquire(self._id, self._key, limit, timeout != 0), self._on_event)
        try:
            if (token := await reply) is None:
                self.waited = True
                with suppress(TimeoutError):
                    async with asyncio.timeout(timeout):
                        token = await self._granted
            if token is None:
                raise WaitTimeout(f"{self._label} was not free within {timeout:g} s")
            if self._loss is not None:
                raise self._lease_lost()
        except BaseException:
            self._link.abandon(self._id)
            raise
        self.token = token

    def _cancel_on_loss(self, task: asyncio.Task[object]) -> None:
        self._guarded = task
        self._earlier_cancellations = task.cancelling()

    def _on_event(self, event: Granted | Ended) -> None:
        if isinstance(event, Granted):
            resolve(self._granted, event.token)
        elif self._loss is None:
            self._loss = event.text
            fail(self._granted, BY_REASON[event.reason](event.text))
            if self._guarded:
                self._guarded.cancel()

    async def _release(self, error: BaseException | None) -> None:
        task, self._guarded = self._guarded, None
        lost = self.lost
        cancelled = isinstance(error, asyncio.CancelledError)
        released = self._link.abandon(self._id)
        if task and self._loss is not None and task.uncancel() <= self._earlier_cancellations and cancelled:
            raise self._lease_lost() from error
        if lost and error is None:
            raise self._lease_lost()
        if not cancelled and not isinstance(error, GeneratorExit):
            # The work is done, so an outage must not fail it. The lease then runs out by itself.
            with suppress(Unavailable):
                await released

    def _lease_lost(self) -> LeaseLost:
        return LeaseLost(f"{self._label} was lost: {self._loss or 'its lease ran out'}")


class BaseSemaphore:
    """One object can be entered by many tasks or threads at once, as with the standard library's."""

    def __init__(self, kind: str, name: str, limit: int, timeout: float | None) -> None:
        self._kind = kind
        self._name = name
        self._limit = checked_integer(limit, "limit", 1)
        self._timeout = checked_seconds(timeout, "timeout")
        self._holds: dict[Hashable, list[Hold]] = {}

    async def _acquire(self, owner: Hashable) -> Hold:
        hold = Hold(self._kind, self._name)
        await hold._acquire(self._limit, self._timeout)
        self._holds.setdefault(owner, []).append(hold)
        return hold

    async def _release(self, owner: Hashable, error: BaseException | None) -> None:
        if owner not in self._holds:
            # Frameworks enter and leave a dependency's block from different tasks or threads.
            owner = next(iter(self._holds))
        hold = self._holds[owner].pop()
        if not self._holds[owner]:
            del self._holds[owner]
        await hold._release(error)


class Semaphore(BaseSemaphore):
    async def __aenter__(self) -> Hold:
        task = asyncio.current_task()
        assert task
        hold = await self._acquire(task)
        hold._cancel_on_loss(task)
        return hold

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self._release(asyncio.current_task(), error)


def lock(name: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> Semaphore:
    """One holder among all workers, first come first served. A `timeout` of 0 only tries."""
    return Semaphore("lock", checked_name(name, "name"), 1, timeout)


def semaphore(name: str, limit: int, *, timeout: float | None = DEFAULT_TIMEOUT) -> Semaphore:
    """At most `limit` holders among all workers."""
    return Semaphore("semaphore", checked_name(name, "name"), limit, timeout)
