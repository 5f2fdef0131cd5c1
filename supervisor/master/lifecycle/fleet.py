"""The children and releases that exist, and each change that one child can undergo."""

import itertools
import logging
import math
import random
from collections.abc import Sequence
from typing import Protocol

from supervisor.master.lifecycle import actions, recycling
from supervisor.master.lifecycle.events import LifecycleEvent
from supervisor.master.lifecycle.records import TEMPLATE, WORKER, Child, Release, Role, Slot, State
from supervisor.settings import Settings


class PoolPolicy(Protocol):
    """Decides how many children of a further role each release has. Like the lifecycle, it does no I/O."""

    def apply(self, fleet: Fleet, event: LifecycleEvent) -> None: ...

    def needs_template(self, release: Release) -> bool: ...

    def reconcile(self, fleet: Fleet, wanted: set[Release], in_use: set[Release]) -> None:
        """`wanted` are the serving and the coming release. `in_use` adds those that still have workers."""


class Fleet:
    def __init__(
        self, settings: Settings, wanted: int, rng: random.Random, pools: Sequence[PoolPolicy]
    ) -> None:
        self.pools = pools
        self.settings = settings
        self.wanted = wanted
        self.now = 0.0
        self.children: dict[int, Child] = {}
        self.releases: list[Release] = []
        self.current: Release | None = None
        """The last release that came up whole."""
        self.candidate: Release | None = None
        """The release that is coming up."""
        self.actions: list[actions.Action] = []
        self._slots: dict[int, Slot] = {}
        self._ids = itertools.count(1)
        self._release_numbers = itertools.count(1)
        self._rng = rng

    @property
    def restarts(self) -> int:
        return sum(slot.restarts for slot in self._slots.values())

    def workers(self, *states: State) -> list[Child]:
        workers = [each for each in self.children.values() if each.role is WORKER]
        return [worker for worker in workers if worker.state in states] if states else workers

    def wanted_slots(self) -> list[Slot]:
        for number in range(len(self._slots), self.wanted):
            self._slots[number] = Slot(number)
        return [self._slots[number] for number in range(self.wanted)]

    def say(self, text: str, level: int = logging.INFO) -> None:
        self.actions.append(actions.Say(text[0].upper() + text[1:], level))

    def new_release(self, settings: Settings) -> Release:
        self.releases.append(release := Release(next(self._release_numbers), settings))
        return release

    def start_template(self, release: Release) -> None:
        release.template = self._add(TEMPLATE, release, None)
        self.actions.append(actions.StartTemplate(release.template.id, release.number))

    def fork(self, release: Release, slot: Slot, role: Role = WORKER) -> None:
        assert release.template
        worker = self._add(role, release, slot)
        standard = self.current if release is self.candidate else release
        expects_lifespan = standard is not None and standard.has_lifespan
        self.actions.append(
            actions.ForkWorker(
                worker.id, release.template.id, release.number, slot.number, role, expects_lifespan
            )
        )

    def _add(self, role: Role, release: Release, slot: Slot | None) -> Child:
        deadline = self.now + release.settings.startup_timeout
        child = Child(
            next(self._ids),
            role,
            release,
            slot,
            self.now,
            deadline,
            1 + self._rng.random() * recycling.JITTER,
        )
        self.children[child.id] = child
        return child

    def enter(self, child: Child, state: State, deadline: float = math.inf) -> None:
        child.state = state
        child.since = self.now
        child.deadline = deadline
        if child.release.template is child and not child.pending:
            child.release.template = None

    def promote(self, worker: Child) -> None:
        self.enter(worker, State.SERVING)
        worker.has_served = True
        self.actions.append(actions.Promote(worker.id))

    def retire(self, worker: Child, allowance: float, stopping: bool = False) -> None:
        """Drain a worker. For one that is draining already, this can only bring the deadline forward."""
        if worker.state is State.ENDING:
            return
        deadline = min(self.now + (0 if worker.pending else allowance), worker.drain_deadline)
        if deadline < worker.drain_deadline or (stopping and not worker.told_of_stop):
            worker.drain_deadline = deadline
            worker.told_of_stop |= stopping
            self.enter(worker, State.DRAINING, deadline + self.settings.shutdown_timeout)
            self.actions.append(actions.Retire(worker.id, deadline, worker.told_of_stop))

    def note_recycled(self, child: Child) -> None:
        assert child.slot
        child.slot.restarts += 1
        child.slot.last_exit = f"recycled: {child.recycle_reason}"
        self.say(f"recycled {child}: {child.recycle_reason}")

    def kill_after_inspection(self, child: Child, reason: str) -> None:
        if not child.kill_reason:
            child.kill_reason = reason
            self.actions.append(actions.Inspect(child.id))

    def kill(self, child: Child) -> None:
        if child.state is not State.ENDING or child.deadline < math.inf:
            self.enter(child, State.ENDING)
            self.actions.append(actions.Kill(child.id))
