"""Takes in what children tell of their work: tallies, stalls and the app's own metrics."""

import time
from collections.abc import Callable

from supervisor.ipc import messages
from supervisor.master.child import ChildProcess
from supervisor.master.lifecycle import events
from supervisor.observe.metrics.in_master.app_metrics import AppMetricsStore
from supervisor.observe.stalls.in_master import StallRecord
from supervisor.offload.in_master.learning import RouteLearner


class Telemetry:
    def __init__(
        self, by_row: dict[int, ChildProcess], report: Callable[[events.LifecycleEvent], None]
    ) -> None:
        self.totals = messages.Tally()
        """Of all workers, living and dead."""
        self.stalls = StallRecord()
        self.learner = RouteLearner()
        self.app_metrics = AppMetricsStore()
        self._by_row = by_row
        self._report = report

    def handle(self, process: ChildProcess, message: object) -> None:
        match message:
            case messages.Tally():
                self.totals.add(message)
                process.tally.add(message)
                process.note_lag(message.lag)
                if process.lacks_rules:
                    self.tell_rules(process)
            case messages.Stall() if process.in_pool:
                self.learner.blocked_in_pool(message)
            case messages.Stall():
                self._note_stall(process, message)
            case messages.Ran(rule, route) if self.learner.ran_in_pool(rule, route):
                self._announce_rules()
            case messages.AppMetrics(families):
                self.app_metrics.update(process.id, process.label, families)

    def _note_stall(self, process: ChildProcess, stall: messages.Stall) -> None:
        settings = process.settings
        can_learn = "auto" in settings.offload
        process.note_lag(stall.seconds)
        if 0 < settings.stall_threshold <= stall.seconds:
            self.stalls.add(process.slot or 0, stall, can_learn)
            self._report(events.Stalled(process.id, stall.seconds, stall.request, stall.place))
        if can_learn and self.learner.blocked(stall, process.id, time.monotonic()):
            self._announce_rules()

    def _announce_rules(self) -> None:
        for process in self._by_row.values():
            if process.is_promoted:
                self.tell_rules(process)

    def tell_rules(self, process: ChildProcess) -> None:
        if not process.in_pool and "auto" in process.settings.offload:
            # One that is not reading gets only the latest, once it is heard from again.
            process.lacks_rules = bool(process.channel.backlog)
            if not process.lacks_rules:
                process.channel.send(messages.Learned(self.learner.rules, self.learner.exempt))
