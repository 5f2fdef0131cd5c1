"""Moves the fleet toward the wanted count and release. Start, respawn, scale, recycle, reload and rollback
are all this one comparison."""

import logging
from collections import Counter

from supervisor.ipc.scoreboard import ROWS
from supervisor.master.lifecycle import actions
from supervisor.master.lifecycle.fleet import Fleet
from supervisor.master.lifecycle.records import Backoff, Child, Release, Slot, State

MAX_RETIRING = 3
"""How many releases, or recycled workers of one slot, may be finishing long work at a time."""


def reconcile(fleet: Fleet) -> None:
    _dismiss_unwanted(fleet)
    _promote_ready(fleet)
    _commit_candidate(fleet)
    _dismiss_unwanted(fleet)
    _hurry_oldest_releases(fleet)
    tend_releases(fleet, {each for each in (fleet.current, fleet.candidate) if each})
    _fill_empty_slots(fleet)
    _start_replacements(fleet)


def tend_releases(fleet: Fleet, wanted: set[Release]) -> None:
    """A release keeps its template and its pools while it is wanted or still has a worker."""
    in_use = wanted | {worker.release for worker in fleet.workers() if worker.state is not State.ENDING}
    for release in fleet.releases:
        if release.template:
            if release not in in_use:
                fleet.kill(release.template)
        elif release in wanted or (
            release in in_use and any(pool.needs_template(release) for pool in fleet.pools)
        ):
            if release.backoff.until <= fleet.now:
                fleet.start_template(release)
    for pool in fleet.pools:
        pool.reconcile(fleet, wanted, in_use)


def forget_ended_releases(fleet: Fleet) -> None:
    in_use = {child.release for child in fleet.children.values()} | {fleet.current, fleet.candidate}
    for release in [each for each in fleet.releases if each not in in_use]:
        fleet.releases.remove(release)
        fleet.actions.append(actions.ForgetRelease(release.number))


def _serving(fleet: Fleet) -> dict[Slot | None, Child]:
    return {worker.slot: worker for worker in fleet.workers(State.SERVING)}


def _pending_slots(fleet: Fleet, release: Release) -> set[Slot | None]:
    return {each.slot for each in fleet.workers(State.STARTING, State.READY) if each.release is release}


def _dismiss_unwanted(fleet: Fleet) -> None:
    serving = _serving(fleet)
    for child in fleet.workers(State.STARTING, State.READY, State.SERVING):
        if child.slot:
            is_obsolete = child.release not in (fleet.current, fleet.candidate)
            holder = serving.get(child.slot)
            is_overtaken = holder is not None and holder.release is fleet.candidate
            if child.slot.number >= fleet.wanted or (child.pending and (is_obsolete or is_overtaken)):
                fleet.retire(child, fleet.settings.retire_timeout)


def _promote_ready(fleet: Fleet) -> None:
    # A candidate's workers wait for each other, so that a release that fails in one takes no traffic.
    held_back = any(worker.release is fleet.candidate for worker in fleet.workers(State.STARTING))
    serving = _serving(fleet)
    for worker in sorted(fleet.workers(State.READY), key=lambda each: each.release.number):
        assert worker.slot
        if held_back and worker.release is fleet.candidate:
            continue
        fleet.promote(worker)
        if predecessor := serving.get(worker.slot):
            fleet.retire(predecessor, fleet.settings.retire_timeout)
            if predecessor.recycle_reason and worker.release is fleet.current:
                fleet.note_recycled(predecessor)
        serving[worker.slot] = worker


def _commit_candidate(fleet: Fleet) -> None:
    release = fleet.candidate
    if release and sum(worker.release is release for worker in fleet.workers(State.SERVING)) == fleet.wanted:
        if fleet.current is None:
            fleet.actions.append(actions.Started())
        fleet.actions.append(actions.ReloadEnded(True, f"Release {release.number} is serving"))
        fleet.current, fleet.candidate = release, None
        fleet.settings = release.settings
        for slot in fleet.wanted_slots():
            slot.backoff = Backoff()


def _hurry_oldest_releases(fleet: Fleet) -> None:
    draining = [
        worker
        for worker in fleet.workers(State.DRAINING)
        if worker.release not in (fleet.current, fleet.candidate) and worker.has_served
    ]
    oldest = sorted({worker.release.number for worker in draining})[:-MAX_RETIRING]
    allowance = fleet.settings.graceful_timeout
    for worker in draining:
        if worker.release.number in oldest and worker.drain_deadline > fleet.now + allowance:
            fleet.say(f"over {MAX_RETIRING} releases are retiring: {worker} has {allowance:g} s left")
            fleet.retire(worker, allowance)


def _fill_empty_slots(fleet: Fleet) -> None:
    if fleet.current and fleet.current.can_fork:
        taken = _serving(fleet).keys() | _pending_slots(fleet, fleet.current)
        empty = [
            slot for slot in fleet.wanted_slots() if slot not in taken and slot.backoff.until <= fleet.now
        ]
        for slot in empty[: max(ROWS - len(fleet.children), 0)]:
            fleet.fork(fleet.current, slot)
    # --ready-path judges whether a worker is better than the one that it replaces. Any is better than none.
    serving = _serving(fleet)
    for worker in fleet.workers(State.STARTING):
        if worker.release is fleet.current and worker.slot not in serving and not worker.told_to_hurry:
            worker.told_to_hurry = True
            fleet.actions.append(actions.SkipReadyPath(worker.id))


def _start_replacements(fleet: Fleet) -> None:
    release = fleet.candidate or fleet.current
    if release is None or not release.can_fork:
        return
    serving = _serving(fleet)
    pending = _pending_slots(fleet, release)
    slots = [slot for slot in fleet.wanted_slots() if slot not in pending]
    if release is fleet.candidate:
        due = [slot for slot in slots if slot not in serving or serving[slot].release is not release]
    else:
        slots = [slot for slot in slots if slot in serving and slot.backoff.until <= fleet.now]
        due = [slot for slot in slots if serving[slot].release is not release]
        if not due and not pending:
            due = _next_to_recycle(fleet, [serving[slot] for slot in slots if serving[slot].recycle_reason])
    room = ROWS - len(fleet.children)
    if fleet.settings.surge:
        room = min(room, fleet.wanted + fleet.settings.surge - len(fleet.workers()))
    if due and room <= 0 and not pending:
        is_urgent = not fleet.candidate and serving[due[0]].is_over_memory
        _wait_for(fleet, fleet.workers(State.DRAINING), "--surge leaves no room", is_urgent)
    for slot in due[: max(room, 0)]:
        fleet.fork(release, slot)


def _next_to_recycle(fleet: Fleet, due: list[Child]) -> list[Slot]:
    draining = fleet.workers(State.DRAINING) if due else []
    counts = Counter(worker.slot for worker in draining)
    for worker in sorted(due, key=lambda each: (not each.is_over_memory, each.born)):
        assert worker.slot
        if counts[worker.slot] < MAX_RETIRING:
            return [worker.slot]
        first = min(
            (each for each in draining if each.slot is worker.slot), key=lambda each: each.drain_deadline
        )
        reason = f"{worker} is due to be recycled, since {worker.recycle_reason}, but its slot has no room"
        _wait_for(fleet, [first], reason, worker.is_over_memory)
    return []


def _wait_for(fleet: Fleet, blockers: list[Child], reason: str, is_urgent: bool) -> None:
    """Say which draining workers hold up a replacement. For --max-memory, the first gets less time."""
    allowance = fleet.settings.graceful_timeout
    if is_urgent and blockers:
        first = min(blockers, key=lambda each: each.drain_deadline)
        if first.drain_deadline > fleet.now + allowance:
            first.blamed_for_delay = True
            fleet.say(f"{reason}: to hold --max-memory, {first} has {allowance:g} s left", logging.WARNING)
            fleet.retire(first, allowance)
    for worker in blockers:
        if fleet.now - worker.since >= 1 and not worker.blamed_for_delay:
            worker.blamed_for_delay = True
            left = worker.drain_deadline - fleet.now
            fleet.say(f"{reason} until {worker} has finished its work, in {left:.0f} s at most")
