"""Holds back news of a reload or a scale until the workers that it retired have stopped accepting.

Whoever hears the news may connect at once, and must not reach a worker that has yet to read its order.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from supervisor.ipc.scoreboard import ABSENT
from supervisor.master.children import Children
from supervisor.master.lifecycle.fleet import Fleet
from supervisor.master.lifecycle.records import State

_POLL = 0.005
_LONGEST_WAIT = 1.0  # A blocked worker reads no order, and takes no connection either.


class Announcer:
    def __init__(self, loop: asyncio.AbstractEventLoop, fleet: Fleet, children: Children) -> None:
        self._loop = loop
        self._fleet = fleet
        self._children = children
        self._waiting: deque[tuple[float, Callable[[], object]]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_pending(self) -> bool:
        return bool(self._waiting)

    def after(self, tell: Callable[[], object]) -> None:
        """Calls are made in the order of asking."""
        self._waiting.append((self._loop.time() + _LONGEST_WAIT, tell))
        self.poll()

    def poll(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._waiting and (self._waiting[0][0] <= self._loop.time() or self._is_over()):
            self._waiting.popleft()[1]()
        self._timer = self._loop.call_later(_POLL, self.poll) if self._waiting else None

    def _is_over(self) -> bool:
        retiring = {worker.id for worker in self._fleet.workers(State.DRAINING)}
        rows = [row for row, process in self._children.by_row.items() if process.id in retiring]
        return all(self._children.board.loads[row] == ABSENT for row in rows)
