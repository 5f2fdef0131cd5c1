"""Keeps the record of blocked event loops, and says in the log what blocked and what would cure it."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from supervisor.master.child import ChildProcess
from supervisor.master.half import MasterHalf
from supervisor.master.lifecycle.events import LifecycleEvent
from supervisor.master.lifecycle.records import WORKER
from supervisor.observe.metrics.exposition import Metric, own_metric
from supervisor.observe.stalls.messages import Offender, Stall
from supervisor.settings import Settings
from supervisor.system.log import logger

_MAX_OFFENDERS = 200
_SHOWN_OFFENDERS = 5
_QUIET_PERIOD = 60.0
_MAX_LINES_PER_PERIOD = 10

_CURES = {
    "import": "It was importing a module. Cure: import that at start-up",
    "garbage": "It was collecting garbage. Cure: keep fewer objects, or gc.freeze() after start-up",
}


class Stalled(LifecycleEvent):
    """A worker's loop was blocked, and runs again. Only a host program acts on it."""

    slot: int
    pid: int
    stall: Stall


class StallRecord(MasterHalf):
    def __init__(self, report: Callable[[Stalled], None], cure: Callable[[Stall, Settings], str]) -> None:
        """`cure` gives the advice for a stall that the app's own code or threads have caused."""
        self._report = report
        self._cure = cure
        self._count = 0
        self._offenders: dict[tuple[str | None, str], Offender] = {}
        self._logged: dict[tuple[str | None, str], tuple[float, int]] = {}
        self._recent_lines: deque[float] = deque(
            [-_QUIET_PERIOD] * _MAX_LINES_PER_PERIOD, _MAX_LINES_PER_PERIOD
        )

    def on_child(self, child: ChildProcess) -> None:
        if child.role is WORKER:
            child.channel.listen(Stall, partial(self._add, child))

    def add_status(self, status: dict[str, Any]) -> None:
        worst = sorted(self._offenders.values(), key=lambda each: -each.total_seconds)
        status.update(stall_count=self._count, worst_offenders=worst[:_SHOWN_OFFENDERS])

    def metrics(self) -> Iterator[Metric]:
        yield own_metric(
            "stalls_total", "counter", "Times that an event loop was blocked too long.", self._count
        )

    def _add(self, worker: ChildProcess, stall: Stall) -> None:
        if not 0 < worker.settings.stall_threshold <= stall.seconds:
            return  # Another feature may have asked the worker for shorter stalls too.
        self._report(Stalled(worker.slot or 0, worker.pid or 0, stall))
        self._count += 1
        key = stall.route, stall.place
        if key not in self._offenders and len(self._offenders) >= _MAX_OFFENDERS:
            least = min(self._offenders, key=lambda each: self._offenders[each].total_seconds)
            del self._offenders[least]
            self._logged.pop(least, None)
        offender = self._offenders.setdefault(key, Offender(*key))
        offender.count += 1
        offender.total_seconds += stall.seconds
        offender.worst_seconds = max(offender.worst_seconds, stall.seconds)

        now = time.monotonic()
        logged_at, logged_count = self._logged.get(key, (-_QUIET_PERIOD, 0))
        if now - max(logged_at, self._recent_lines[0]) >= _QUIET_PERIOD:
            self._recent_lines.append(now)
            self._logged[key] = now, offender.count
            missed = offender.count - logged_count - 1
            culprit = stall.request or "code outside any request"
            logger.warning(
                "Worker %d: the event loop was blocked for %d ms by %s at %s%s. %s",
                worker.slot,
                stall.seconds * 1000,
                "a thread that held the GIL" if stall.cause == "thread" else culprit,
                stall.place,
                f", and {missed} more times since the last report" if missed else "",
                _CURES.get(stall.cause) or self._cure(stall, worker.settings),
            )
