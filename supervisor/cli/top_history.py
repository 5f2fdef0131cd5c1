"""Turns successive statuses into the series that `top` draws."""

from collections import deque
from typing import NamedTuple

from supervisor.assembly.status import Status
from supervisor.ipc.status import WorkerStatus

_KEPT = 120


class Point(NamedTuple):
    rate: float
    p99: float
    """The upper bound of the histogram bucket; 0 if there were no responses."""
    lag: float


class History:
    def __init__(self) -> None:
        self.latest: tuple[Status, dict[int | None, list[Point]]] | None = None
        """Replaced whole, since another thread draws it."""
        self._series: dict[int | None, deque[Point]] = {}

    def add(self, status: Status) -> None:
        before = self.latest[0] if self.latest else None
        earlier = {each.pid: each for each in _processes(before)} if before else {}
        self._series = {
            each.pid: self._series.get(each.pid, deque(maxlen=_KEPT)) for each in _processes(status)
        }
        for worker in _processes(status):
            if before and worker.pid and worker.pid in earlier and status.uptime > before.uptime:
                rate = (worker.requests - earlier[worker.pid].requests) / (status.uptime - before.uptime)
                p99 = _p99(earlier[worker.pid].latency_counts, worker.latency_counts, status.latency_bounds)
                self._series[worker.pid].append(Point(rate, p99, max(worker.lag, worker.blocked_for)))
        self.latest = status, {pid: list(points) for pid, points in self._series.items()}


def _processes(status: Status) -> list[WorkerStatus]:
    return [*status.workers, *status.offload.processes]


def _p99(before: list[int], after: list[int], bounds: list[float]) -> float:
    *at_most, total = (late - early for early, late in zip(before, after, strict=True))
    if not total:
        return 0.0
    return next(
        (bound for bound, count in zip(bounds, at_most, strict=True) if count >= 0.99 * total), bounds[-1]
    )
