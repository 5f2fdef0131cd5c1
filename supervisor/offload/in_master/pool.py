"""Grows each release's offload pool while jobs wait, and ends it with the release's last worker."""

from supervisor.ipc.scoreboard import ROWS
from supervisor.master.lifecycle import actions
from supervisor.master.lifecycle.fleet import Fleet
from supervisor.master.lifecycle.records import Release, Slot, State


def ask_for_more(fleet: Fleet, release: Release, waiting: int) -> None:
    pool = fleet.pool(release)
    if not any(process.pending for process in pool):
        release.pool_size = max(release.pool_size, min(len(pool) + waiting, _largest(fleet, release)))
    if not pool and release.pool_failed:
        # Callers get an error now, instead of waiting out the backoff of a pool that may never start.
        fleet.actions.append(actions.FailJobs(release.number))


def warm_up(fleet: Fleet, release: Release, predecessor: Release | None) -> None:
    """A release that has come up starts the pool that it is known to need."""
    needed = max(
        release.pool_size, predecessor.pool_size if predecessor else 0, bool(release.settings.offload)
    )
    release.pool_size = min(needed, _largest(fleet, release))


def _largest(fleet: Fleet, release: Release) -> int:
    return release.settings.offload_processes or fleet.wanted


def reconcile_pools(fleet: Fleet, wanted: set[Release], in_use: set[Release]) -> None:
    for release in fleet.releases:
        pool = fleet.pool(release)
        if release not in in_use:
            for process in pool:
                fleet.retire(process, 0)  # Whoever waited for its jobs has gone.
            continue
        is_leaving = release not in wanted and all(
            each.release is not release for each in fleet.workers(State.SERVING)
        )
        for process in pool:
            if process.state is State.READY:
                fleet.promote(process)
            elif process.recycle_reason:
                fleet.note_recycled(process)
                fleet.retire(process, release.settings.retire_timeout)
            if is_leaving and process.state is State.SERVING and not process.told_to_wind_down:
                process.told_to_wind_down = True
                fleet.actions.append(actions.WarnOfDrain(process.id))
        release.pool_slots += [Slot(number) for number in range(len(release.pool_slots), release.pool_size)]
        taken = {process.slot for process in fleet.pool(release)}
        for slot in release.pool_slots:
            if slot not in taken and slot.backoff.until <= fleet.now and release.can_fork:
                if len(fleet.children) < ROWS:
                    fleet.fork(release, slot, in_pool=True)
