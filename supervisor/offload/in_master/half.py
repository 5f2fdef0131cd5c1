"""Ties the job queues, the pool's policy and the learned routes to the master."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from supervisor.master.child import ChildProcess
from supervisor.master.half import MasterHalf
from supervisor.master.lifecycle import actions, events
from supervisor.master.lifecycle.events import LifecycleEvent
from supervisor.master.lifecycle.records import WORKER
from supervisor.master.main import Master
from supervisor.observe.metrics.exposition import Metric, by_state, own_metric
from supervisor.observe.stalls.messages import Stall
from supervisor.offload.in_master.learning import RouteLearner
from supervisor.offload.in_master.pool import OFFLOAD, FailJobs
from supervisor.offload.in_master.queues import JobQueues
from supervisor.offload.messages import Learned, OffloadStatus, Ran, learns_routes
from supervisor.settings import Settings


class OffloadPools(MasterHalf):
    def __init__(self, master: Master) -> None:
        self._children = master.children.by_row
        self._reports = master.reports
        self._queues = JobQueues(master.loop, master.handle)
        self._learner = RouteLearner()
        self._uninformed: set[ChildProcess] = set()
        """The workers that have yet to be sent the latest rules."""

    def on_child(self, child: ChildProcess) -> None:
        child.channel.listen(Stall | Ran, partial(self._learn, child))

    def descriptors(self, child: ChildProcess) -> dict[str, int]:
        return self._queues.of(child.release).descriptors

    def observe(self, event: LifecycleEvent) -> None:
        if self._uninformed and isinstance(event, events.Sampled):
            self._send_rules(())

    def perform(self, action: actions.Action, child: ChildProcess | None) -> None:
        match action:
            case actions.Promote() if child:
                self._send_rules([child])
            case FailJobs(release):
                self._queues.of(release).fail_all()
            case actions.ForgetRelease(release):
                self._queues.forget(release)

    def add_status(self, status: dict[str, Any]) -> None:
        status["offload"] = OffloadStatus(
            self._queues.waiting, self._reports.children(OFFLOAD), self._learner.rules
        )

    def metrics(self) -> Iterator[Metric]:
        yield by_state("offload_processes", self._reports.children(OFFLOAD))
        yield own_metric(
            "offload_queue", "gauge", "Jobs that wait for the offload pool.", self._queues.waiting
        )

    def _learn(self, child: ChildProcess, news: Stall | Ran) -> None:
        if isinstance(news, Ran):
            has_changed = self._learner.ran_in_pool(news.rule, news.route)
        elif child.role is OFFLOAD:
            self._learner.blocked_in_pool(news)
            return
        else:
            has_changed = learns_routes(child.settings) and self._learner.blocked(
                news, child.id, time.monotonic()
            )
        if has_changed:
            self._send_rules(each for each in self._children.values() if each.is_promoted)

    def _send_rules(self, children: Iterable[ChildProcess]) -> None:
        self._uninformed.update(
            each for each in children if each.role is WORKER and learns_routes(each.settings)
        )
        # A worker that is not reading gets only the latest rules, once it has caught up.
        for worker in [each for each in self._uninformed if not each.channel.backlog]:
            self._uninformed.remove(worker)
            worker.channel.send(Learned(self._learner.rules, self._learner.exempt))


def suggest_offloading(stall: Stall, settings: Settings) -> str:
    if stall.cause == "thread":
        return "Cure: --offload with its route, or offload.run() around that call"
    if not stall.route:
        return "Cure: offload.run() around that call"
    if learns_routes(settings):
        return f"If it goes on, --offload auto will move {stall.route}"
    return f"Cure: --offload '{stall.route}'"
