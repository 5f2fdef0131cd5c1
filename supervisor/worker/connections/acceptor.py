"""Decides when this worker takes from the shared queues.

All workers accept from the same sockets, so a blocked one simply takes nothing. Left at that, connections
would spread unevenly and each would wake every worker. Hence two rules, both from the scoreboard:

- A worker above the least loaded one wakes it and steps back. If no answer comes, it goes ahead.
- A worker that finds two others free and watching steps back too, until it is woken or they fall silent.
"""

import asyncio
import time
from collections.abc import Callable

from supervisor.ipc.scoreboard import ABSENT, Row
from supervisor.protocols.site import in_ticks
from supervisor.system.descriptors import EXHAUSTED
from supervisor.system.log import logger
from supervisor.worker.connections.intake import Intake, Source

_BATCH = 64
_WATCHERS = 2
_ROTATING = 5
_REST_PER_WORKER = 0.005
_PATIENCE = 0.005
# A worker with no request in flight is more likely waiting for a core than blocked.
_ROUNDS_IF_BUSY, _ROUNDS_IF_FREE = 3, 10
_CALM_CLOSES = 128  # This many closes in about half a second do not yet count as a high turnover.
_MAX_CHURN_SLACK = 32


class Acceptor:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, row: Row, intake: Intake, wake: Callable[[int], None]
    ) -> None:
        self.may_be_uneven = False
        """This worker may hold more than its share: it passed over another, or another has joined."""
        self.churn_slack = 0
        """Connections that close at once are not worth balancing, so a high turnover loosens the rule."""
        self._loop = loop
        self._row = row
        self._board = row.board
        self._sources = intake.sources
        self._has_room = intake.has_room
        self._wake = wake
        self._active = self._watching = self._exhausted = False
        self._timer: asyncio.TimerHandle | None = None
        self._silent: dict[int, int] = {}
        """Rows that did not answer, with the heartbeat at which they stood."""
        self._last_woken = (-1, -1)
        self._recent_closes = 0
        self._quiet_ticks = 0
        self._last_join = 0

    def start(self) -> None:
        self._active = True
        self._row.set_accepting(True)
        self._board.last_join[0] = self._last_join = time.monotonic_ns()
        self.watch()

    def stop(self) -> None:
        self._active = False
        self._row.set_accepting(False)
        self._step_back()

    def take_all(self, limit: int) -> None:
        for source in self._sources:
            self._take(source, limit)

    def tick(self) -> None:
        self._recent_closes = self._recent_closes // 2 + self._row.closed
        self._row.closed = 0
        self.churn_slack = min(max(self._recent_closes - _CALM_CLOSES, 0), _MAX_CHURN_SLACK)
        self._quiet_ticks -= 1
        if self._last_join != self._board.last_join[0]:
            self._last_join = self._board.last_join[0]
            self.may_be_uneven = True
        if self._exhausted and self._active and self._has_room():
            self._exhausted = False
            self._row.set_accepting(True)
            self.watch()
        elif (self._row.index - self._quiet_ticks) % (self._board.extent // _ROTATING + 1) == 0:
            self.watch()  # Each worker steps in now and then, so that they take turns at watching.

    def peer_loads(self) -> list[int]:
        """By row. ABSENT for this worker, and for any that takes no connections or does not answer."""
        loads = self._board.loads[: self._board.extent].tolist()
        loads[self._row.index] = ABSENT
        for row, heartbeat in list(self._silent.items()) if self._silent else ():
            if row < len(loads) and self._board.heartbeat(row) == heartbeat:
                loads[row] = ABSENT
            else:
                del self._silent[row]
        return loads

    @property
    def all_peers_answer(self) -> bool:
        self.peer_loads()
        return not self._silent

    def watch(self) -> None:
        if self._active and not self._watching and not self._exhausted:
            self._cancel_timer()
            self._board.watching[self._row.index] = self._watching = True
            for source in self._sources:
                self._loop.add_reader(source.socket.fileno(), self._take_turn, source)

    def _step_back(self) -> None:
        self._cancel_timer()
        if self._watching:
            self._board.watching[self._row.index] = self._watching = False
            for source in self._sources:
                self._loop.remove_reader(source.socket.fileno())

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _take_turn(self, source: Source) -> None:
        self._row.beat()
        loads = self.peer_loads()
        least = min(loads)
        share = least + least // 16 + 1 - self._row.connections
        allowed = (
            max(share, self._part_of(source.waiting(), loads)) if source.waiting else share + self.churn_slack
        )
        if allowed <= 0:
            self._defer_to(loads.index(least))
            return
        taken = self._take(source, min(allowed, _BATCH))
        if taken > share or self._silent:
            self.may_be_uneven = True
        if len(loads) > _WATCHERS and self._watching:
            free = self._free_watchers()
            if len(free) == _WATCHERS:
                self._rest(free)
            elif taken and not free:
                self._call_for_help(loads)

    def _part_of(self, waiting: int, loads: list[int]) -> int:
        """This worker's whole share of the moved connections. One at a time would delay their clients."""
        present = [load for load in loads if load != ABSENT]
        held = self._row.connections
        return (waiting + held + sum(present)) // (len(present) + 1) - held

    def _take(self, source: Source, limit: int) -> int:
        for taken in range(limit):
            try:
                source.take()
            except BlockingIOError:
                return taken
            except OSError as error:
                # Any other error is that of one connection, which has gone.
                if error.errno in EXHAUSTED:
                    self._pause_for(error)
                    return taken
        return limit

    def _pause_for(self, error: OSError) -> None:
        self._exhausted = True
        self._row.set_accepting(False)
        self._step_back()
        if self._quiet_ticks <= 0:
            self._quiet_ticks = in_ticks(30)
            logger.warning(
                "Accepting is paused at %d connections, and goes on as they close: %s. To hold more, "
                "raise the hard limit on open files (ulimit -Hn, LimitNOFILE)",
                self._row.connections,
                error.strerror,
            )

    def _defer_to(self, row: int) -> None:
        heartbeat = self._board.heartbeat(row)
        self._step_back()
        self._wake(row)
        self._timer = self._loop.call_later(_PATIENCE, self._check_answer, row, heartbeat, 1)

    def _check_answer(self, row: int, heartbeat: int, rounds: int) -> None:
        if self._board.loads[row] == ABSENT:
            self.watch()
        elif self._board.heartbeat(row) != heartbeat:
            self._rest_or_watch({})
        elif rounds < (_ROUNDS_IF_FREE if self._board.is_free(row) else _ROUNDS_IF_BUSY):
            self._timer = self._loop.call_later(_PATIENCE, self._check_answer, row, heartbeat, rounds + 1)
        else:
            self._silent[row] = heartbeat
            self.watch()

    def _free_watchers(self) -> dict[int, int]:
        """By row, the heartbeats of up to two other workers that watch and have no request in flight."""
        board = self._board
        found: dict[int, int] = {}
        for row in board.watchers():
            if row != self._row.index and board.is_free(row) and row not in self._silent:
                found[row] = board.heartbeat(row)
                if len(found) == _WATCHERS:
                    break
        return found

    def _rest(self, watchers: dict[int, int]) -> None:
        self._step_back()
        self._timer = self._loop.call_later(
            _REST_PER_WORKER * self._board.extent, self._rest_or_watch, watchers
        )

    def _rest_or_watch(self, earlier: dict[int, int]) -> None:
        watchers = self._free_watchers()
        if len(watchers) == _WATCHERS and watchers != earlier:
            self._rest(watchers)
        else:
            self.watch()

    def _call_for_help(self, loads: list[int]) -> None:
        """The connections just taken may block this worker, so make sure that another is watching."""
        for row in self._board.watchers():
            if row < len(loads):
                loads[row] = ABSENT
        if (least := min(loads)) != ABSENT:
            row = loads.index(least)
            if (woken := (row, self._board.heartbeat(row))) != self._last_woken:
                self._last_woken = woken
                self._wake(row)
