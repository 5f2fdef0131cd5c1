"""Adds up what children report: their responses, their loop's lag, and the app's own metrics."""

import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from supervisor.ipc.channel import Channel
from supervisor.ipc.status import WorkerStatus, label_of
from supervisor.master.child import ChildProcess
from supervisor.master.half import MasterHalf
from supervisor.master.lifecycle.records import WORKER
from supervisor.observe.metrics.in_master.app_metrics import AppMetricsStore
from supervisor.observe.metrics.messages import LATENCY_BOUNDS, AppMetrics, Tally
from supervisor.observe.stalls.messages import Stall

_LAG_MEMORY = 2.0


@dataclass
class _OfChild:
    id: int
    tally: Tally = field(default_factory=Tally)
    lags: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=32))
    """When each was reported, and how long it was."""


class Totals(MasterHalf):
    def __init__(self) -> None:
        self.tally = Tally()
        """Of all workers, living and dead."""
        self.app_metrics = AppMetricsStore()
        self._children: dict[Channel, _OfChild] = {}

    def on_child(self, child: ChildProcess) -> None:
        own = self._children[child.channel] = _OfChild(child.id)
        listen = child.channel.listen
        listen(Tally, partial(self._add, own))
        label = label_of(child.role.name, child.slot)
        listen(AppMetrics, lambda found: self.app_metrics.update(child.id, label, found.families))
        if child.role is WORKER:
            listen(Stall, lambda stall: own.lags.append((time.monotonic(), stall.seconds)))

    def _add(self, own: _OfChild, tally: Tally) -> None:
        self.tally.add(tally)
        own.tally.add(tally)
        own.lags.append((time.monotonic(), tally.lag))

    def on_gone(self, channel: Channel) -> None:
        if own := self._children.pop(channel, None):
            self.app_metrics.retire(own.id)

    def add_status(self, status: dict[str, Any]) -> None:
        status["latency_bounds"] = LATENCY_BOUNDS

    def add_child_status(self, child: ChildProcess, status: WorkerStatus) -> None:
        own, since = self._children[child.channel], time.monotonic() - _LAG_MEMORY
        status.lag = round(max((lag for at, lag in own.lags if at > since), default=0.0), 4)
        status.latency_counts = [*own.tally.at_most, sum(own.tally.responses.values())]
