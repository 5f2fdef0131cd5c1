"""Keeps the record of blocked event loops, and says in the log what blocked and what would cure it."""

import logging
import time
from collections import deque

from supervisor.ipc.messages import Stall
from supervisor.ipc.status import Offender

logger = logging.getLogger("supervisor")

_MAX_OFFENDERS = 200
_QUIET_PERIOD = 60.0
_MAX_LINES_PER_PERIOD = 10

_CURES = {
    "thread": "Cure: --offload with its route, or offload.run() around that call",
    "import": "It was importing a module. Cure: import that at start-up",
    "garbage": "It was collecting garbage. Cure: keep fewer objects, or gc.freeze() after start-up",
}


class StallRecord:
    def __init__(self) -> None:
        self.count = 0
        self._offenders: dict[tuple[str | None, str], Offender] = {}
        self._logged: dict[tuple[str | None, str], tuple[float, int]] = {}
        self._recent_lines: deque[float] = deque(
            [-_QUIET_PERIOD] * _MAX_LINES_PER_PERIOD, _MAX_LINES_PER_PERIOD
        )

    def worst(self, count: int) -> list[Offender]:
        return sorted(self._offenders.values(), key=lambda each: -each.total_seconds)[:count]

    def add(self, slot: int, stall: Stall, can_learn: bool) -> None:
        self.count += 1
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
            logger.warning(
                "Worker %d: the event loop was blocked for %d ms by %s at %s%s. %s",
                slot,
                stall.seconds * 1000,
                "a thread that held the GIL"
                if stall.cause == "thread"
                else stall.request or "code outside any request",
                stall.place,
                f", and {missed} more times since the last report" if missed else "",
                _cure(stall, can_learn),
            )


def _cure(stall: Stall, can_learn: bool) -> str:
    if stall.cause in _CURES:
        return _CURES[stall.cause]
    if not stall.route:
        return "Cure: offload.run() around that call"
    if can_learn:
        return f"If it goes on, --offload auto will move {stall.route}"
    return f"Cure: --offload '{stall.route}'"
