"""A worker's view of who has been active lately."""

import asyncio
import contextvars
import hashlib
from functools import cached_property

from supervisor.cluster.in_worker.current import current_link
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.in_worker.loops import run_on
from supervisor.cluster.messages import next_id
from supervisor.ipc.messages import WORKER_ROLE
from supervisor.throttle.admission.filters import WINDOW, Filters, Generation
from supervisor.throttle.admission.messages import DIGEST_SIZE, Remember

_LONGEST_WAIT = 0.25
_REFRESH_INTERVAL = 30.0
_REFRESHES_PER_TURN = 50


def recent_users() -> RecentUsers:
    users: RecentUsers = current_link().companions[RecentUsers]
    return users


def _digest(generation: Generation, token: bytes) -> bytes:
    return hashlib.blake2b(token, key=generation.key, digest_size=DIGEST_SIZE).digest()


class RecentUsers:
    def __init__(self, link: Link, descriptor: int) -> None:
        """`descriptor` is that of the filters' memory, which is mapped only if the app uses it."""
        self.link = link
        self._descriptor = descriptor
        self.present: dict[object, bytes] = {}
        """The token of each request and WebSocket in progress, which is activity for as long as it lasts."""
        self._background: asyncio.Task[None] | None = None
        self._master_is_late = False

    @cached_property
    def filters(self) -> Filters:
        return Filters(self._descriptor)

    def keep_current(self) -> None:
        """Start the task that refreshes the users who are present, and merges with other machines."""
        if not self._background:
            run_on(self.link.loop, self._start)

    def age(self, token: bytes) -> int:
        """Minutes since the user was active, or WINDOW for a stranger. 0 if there is nothing to record."""
        active = self.filters.active
        age = active.age(_digest(active, token))
        if age == WINDOW and not (former := self.filters.other(active)).is_empty():
            return max(former.age(_digest(former, token)), 1)
        return age

    def record(self, token: bytes, age: int) -> asyncio.Future[object] | None:
        """Returns what to `confirm`, if other workers would not know this user without it."""
        if not age:
            return None
        generation = self.filters.active
        written = self.link.call_master(Remember(next_id(), generation.index, _digest(generation, token)))
        return written if age >= WINDOW - 1 else None

    def touch(self, token: bytes) -> asyncio.Future[object] | None:
        return self.record(token, self.age(token))

    async def confirm(self, written: asyncio.Future[object] | None) -> None:
        """Wait until every worker knows the user, whose next request may go to any of them."""
        if written and not written.done() and not self._master_is_late:
            await asyncio.wait([written], timeout=_LONGEST_WAIT)
            if not written.done():
                self._master_is_late = True
                written.add_done_callback(self._wait_for_master_again)

    def _wait_for_master_again(self, _: object) -> None:
        self._master_is_late = False

    def _start(self) -> None:
        if not self._background:
            self._background = asyncio.create_task(
                self._run(), name="admission", context=contextvars.Context()
            )

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._refresh_those_present())
            if (
                self.link.redis and self.link.role == WORKER_ROLE
            ):  # The loops of other roles are often blocked.
                from supervisor.throttle.admission.in_worker.merging import Merger

                await Merger(self.link, self.filters).run()

    async def _refresh_those_present(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_INTERVAL)
            for count, token in enumerate(list(self.present.values()), 1):
                self.touch(token)
                if count % _REFRESHES_PER_TURN == 0:
                    await asyncio.sleep(0)
