"""Fair semaphores. A lock is a semaphore of one."""

import itertools
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable


class Locks[Contender: Hashable]:
    def __init__(self, grant: Callable[[Contender, int], None]) -> None:
        self._grant = grant
        self._holders: dict[str, int] = {}
        # Each waiter brings its own limit, so that a release can change it while the old one still runs.
        self._waiters: dict[str, OrderedDict[Contender, int]] = {}
        # Starting from the clock keeps tokens rising across restarts of the master.
        self._tokens = itertools.count(time.time_ns() // 1000)

    def try_acquire(self, name: str, limit: int) -> int | None:
        return None if name in self._waiters else self._take(name, limit)

    def enqueue(self, name: str, limit: int, contender: Contender) -> None:
        self._waiters.setdefault(name, OrderedDict())[contender] = limit

    def leave(self, name: str, contender: Contender) -> None:
        """For a contender that holds or waits."""
        waiters = self._waiters.get(name)
        if waiters and contender in waiters:
            del waiters[contender]
        elif self._holders[name] == 1:
            del self._holders[name]
        else:
            self._holders[name] -= 1
        while waiters:
            first, limit = next(iter(waiters.items()))
            if (token := self._take(name, limit)) is None:
                return
            del waiters[first]
            self._grant(first, token)
        self._waiters.pop(name, None)

    def _take(self, name: str, limit: int) -> int | None:
        holders = self._holders.get(name, 0)
        if holders >= limit:
            return None
        self._holders[name] = holders + 1
        return next(self._tokens)
