"""Grows each release's offload pool while jobs wait, and ends it with the release's last worker."""

from supervisor.ipc.scoreboard import ROWS
from supervisor.master.lifecycle.actions import Action, Tell
from supervisor.master.lifecycle.events import LifecycleEvent
from supervisor.master.lifecycle.fleet import Fleet
from supervisor.master.lifecycle.records import Child, Release, Role, Slot, State
from supervisor.offload.messages import ROLE, WindDown

OFFLOAD = Role(
    ROLE,
    "offload process",
    is_essential=False,
    stable_after=0,  # It dies of a job, and one caller's bad input must not delay the jobs of others.
    hang_timeout=lambda settings: settings.offload_timeout,
    hang_text="a job ran without a pause",
)


class JobsWaiting(LifecycleEvent):
    release: int
    count: int


class FailJobs(Action):
    """Empty the release's job queue."""

    release: int


class OffloadPolicy:
    def __init__(self) -> None:
        self._slots: dict[Release, list[Slot]] = {}
        """Each release has as many as its pool should have processes."""
        self._serving: Release | None = None

    def needs_template(self, release: Release) -> bool:
        return bool(self._slots.get(release))

    def apply(self, fleet: Fleet, event: LifecycleEvent) -> None:
        if not isinstance(event, JobsWaiting):
            return
        for release in fleet.releases:
            if event.release == release.number:
                pool = _members(fleet, release)
                if not any(process.pending for process in pool):
                    self._grow(fleet, release, len(pool) + event.count)
                if not pool and release.start_failed:
                    # Callers get an error now, instead of waiting for a pool that may never start.
                    fleet.actions.append(FailJobs(release.number))

    def reconcile(self, fleet: Fleet, wanted: set[Release], in_use: set[Release]) -> None:
        if fleet.current and fleet.current is not self._serving:
            # A release that has come up starts as many processes as the one before it needed.
            known = len(self._slots.get(self._serving, ())) if self._serving else 0
            self._grow(fleet, fleet.current, max(known, bool(fleet.current.settings.offload)))
            self._serving = fleet.current
        self._slots = {release: self._slots.get(release, []) for release in fleet.releases}
        for release in fleet.releases:
            if release in in_use:
                self._tend(fleet, release, release in wanted)
            else:
                for process in _members(fleet, release):
                    fleet.retire(process, 0)  # The workers that waited for its jobs have gone.

    def _grow(self, fleet: Fleet, release: Release, size: int) -> None:
        slots = self._slots.setdefault(release, [])
        slots += map(Slot, range(len(slots), min(size, release.settings.offload_processes or fleet.wanted)))

    def _tend(self, fleet: Fleet, release: Release, is_wanted: bool) -> None:
        is_leaving = not is_wanted and all(
            each.release is not release for each in fleet.workers(State.SERVING)
        )
        for process in _members(fleet, release):
            if process.state is State.READY:
                fleet.promote(process)
            elif process.recycle_reason:
                fleet.note_recycled(process)
                fleet.retire(process, release.settings.retire_timeout)
            if is_leaving and process.state is State.SERVING and not process.warned_of_drain:
                process.warned_of_drain = True
                fleet.actions.append(Tell(process.id, WindDown()))
        taken = {process.slot for process in _members(fleet, release)}
        for slot in self._slots[release]:
            if slot not in taken and slot.backoff.until <= fleet.now and release.can_fork:
                if len(fleet.children) < ROWS:
                    fleet.fork(release, slot, OFFLOAD)


def _members(fleet: Fleet, release: Release) -> list[Child]:
    """The release's offload processes that take jobs, or soon will."""
    members = [each for each in fleet.children.values() if each.role is OFFLOAD and each.release is release]
    return [each for each in members if each.pending or each.state is State.SERVING]
