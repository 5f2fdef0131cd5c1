"""Admits requests to a WSGI app's threads. The heartbeat cannot tell when these hang: the loop stays free."""

import asyncio
import math
import signal
import time
from typing import Protocol

from supervisor.system.log import logger


class Occupant(Protocol):
    route: str
    silent_since: float
    """When the app last read or wrote. Infinite while it waits for the client."""


class Threads:
    def __init__(self, count: int, hang_timeout: float) -> None:
        self._count = count
        self._hang_timeout = hang_timeout
        self._free = asyncio.Semaphore(count)
        self._occupants: set[Occupant] = set()
        self._watching = False

    async def take(self, occupant: Occupant) -> bool:
        """False if no thread came free in time."""
        try:
            async with asyncio.timeout(
                self._hang_timeout if self._hang_timeout and self._free.locked() else None
            ):
                await self._free.acquire()
        except TimeoutError:
            return False
        occupant.silent_since = time.monotonic()
        self._occupants.add(occupant)
        if self._hang_timeout and not self._watching:
            self._watch()
        return True

    def give_back(self, occupant: Occupant) -> None:
        self._occupants.remove(occupant)
        self._free.release()

    def _watch(self) -> None:
        self._watching = len(self._occupants) == self._count
        if not self._watching:
            return
        latest = max(each.silent_since for each in self._occupants)
        left = self._hang_timeout if latest == math.inf else latest + self._hang_timeout - time.monotonic()
        if left > 0:
            asyncio.get_running_loop().call_later(left, self._watch)
            return
        routes = ", ".join(sorted({each.route for each in self._occupants})[:5])
        logger.error(
            "Every WSGI thread has hung for %gs (%s): retiring this worker", self._hang_timeout, routes
        )
        signal.raise_signal(signal.SIGTERM)  # On TERM a worker asks the master to replace it.
