"""Puts together what `status`, `stacks` and the health checks show. None waits for a worker."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from supervisor.ipc.status import WorkerStatus
from supervisor.master.children import Children
from supervisor.master.half import MasterHalf
from supervisor.master.lifecycle.machine import Lifecycle
from supervisor.master.lifecycle.records import WORKER, Child, Role, State
from supervisor.master.monitor import Monitor
from supervisor.master.resources import Resources
from supervisor.system.log import logger

_USAGE_WAIT = 0.25
_BLOCKED = 0.2


class Health(msgspec.Struct):
    status: str
    ready: bool
    responsive: int
    blocked: int
    wanted: int


class _RecentEvents(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.lines: deque[str] = deque(maxlen=20)

    def emit(self, record: logging.LogRecord) -> None:
        headline = record.getMessage().partition("\n")[0][:400]
        self.lines.append(time.strftime("%H:%M:%S ", time.localtime(record.created)) + headline)


@dataclass
class Reports:
    _lifecycle: Lifecycle
    _children: Children
    _monitor: Monitor
    _resources: Resources
    _halves: Sequence[MasterHalf]
    last_reload_error: str | None = None

    def __post_init__(self) -> None:
        self._started_at = time.monotonic()
        self._events = _RecentEvents()
        logger.addHandler(self._events)

    async def status(self) -> dict[str, Any]:
        await self.refresh_usage(_USAGE_WAIT)
        fleet, current = self._lifecycle.fleet, self._lifecycle.fleet.current
        status = {
            "pid": os.getpid(),
            "app": fleet.settings.app,
            "state": self._lifecycle.state,
            "ready": self._lifecycle.ready,
            "uptime": round(time.monotonic() - self._started_at, 3),
            "addresses": self._resources.listeners.addresses,
            "release": current.number if current else None,
            "directory": self._resources.releases.pin(current.number).load.app_directory if current else None,
            "wanted_workers": fleet.wanted,
            "restarts": fleet.restarts,
            "last_reload_error": self.last_reload_error,
            "workers": self.workers(),
            "recent_events": list(self._events.lines),
        }
        for half in self._halves:
            half.add_status(status)
        return status

    async def refresh_usage(self, patience: float) -> None:
        await asyncio.wait([self._monitor.measure()], timeout=patience)

    def children(self, role: Role) -> list[WorkerStatus]:
        return [self._describe(each) for each in self._lifecycle.fleet.children.values() if each.role is role]

    def workers(self) -> list[WorkerStatus]:
        """With an entry for each empty slot whose next worker has to wait."""
        fleet, workers = self._lifecycle.fleet, self.children(WORKER)
        held = {worker.slot for worker in fleet.workers(State.STARTING, State.READY, State.SERVING)}
        if (current := fleet.current) and not self._lifecycle.stopping:
            for slot in set(fleet.wanted_slots()) - held:
                past = slot.restarts, slot.last_exit
                workers.append(WorkerStatus(slot.number, None, current.number, "waiting", *past))
        return sorted(workers, key=lambda worker: worker.slot)

    def health(self) -> Health:
        fleet = self._lifecycle.fleet
        serving = [self._describe(worker) for worker in fleet.workers(State.SERVING)]
        blocked = sum(bool(worker.blocked_by) or worker.blocked_for >= _BLOCKED for worker in serving)
        status = self._lifecycle.phase
        if status in ("serving", "reloading"):
            if serving:
                status = "busy" if blocked == len(serving) else "ok"
            else:
                # One crash is being mended. Workers that keep failing are not coming back by themselves.
                is_mending = any(slot.backoff.failures <= 1 for slot in fleet.wanted_slots())
                if (release := fleet.current) and not release.can_fork and release.backoff.failures > 1:
                    is_mending = False
                status = "restarting" if is_mending else "dead"
        return Health(status, self._lifecycle.ready, len(serving) - blocked, blocked, fleet.wanted)

    def _describe(self, worker: Child) -> WorkerStatus:
        slot = worker.slot
        process = self._children.processes[worker.id]
        assert slot and process.row is not None
        board = self._children.board
        counters = board.read(process.row)
        oldest, began = board.oldest_request(process.row)
        vitals = self._monitor.vitals(worker.id)
        now = time.monotonic()
        blocked_by = board.blocker(process.row)
        if not blocked_by and vitals.blocked_for >= _BLOCKED and counters.started > counters.finished:
            # C code that holds the GIL keeps the worker from saying.
            blocked_by = f"{board.last_request(process.row)} (the last to begin)"
        status = WorkerStatus(
            slot=slot.number,
            pid=process.pid,
            release=worker.release.number,
            state=worker.state.value,
            restarts=slot.restarts,
            last_exit=slot.last_exit,
            role=worker.role.name,
            uptime=round(now - worker.born, 3),
            connections=counters.connections,
            requests=counters.started,
            in_flight=max(counters.started - counters.finished, 0),
            blocked_for=round(vitals.blocked_for, 1),
            blocked_by=blocked_by or None,
            oldest_request=oldest or None,
            oldest_request_age=round(now - began, 1) if oldest else 0.0,
            cpu_seconds=round(vitals.usage.cpu_seconds, 2),
            cpu_percent=round(vitals.cpu_percent, 1),
            rss=vitals.usage.rss,
            private_memory=vitals.usage.private_memory,
            changed_code=worker.changed_code,
        )
        for half in self._halves:
            half.add_child_status(process, status)
        return status

    async def stacks(self) -> str:
        processes = self._children.processes
        children = [child for child in self._lifecycle.fleet.children.values() if child.slot]
        titles = [
            f"{str(each).capitalize()} (pid {processes[each.id].pid}, {each.state})" for each in children
        ]
        stacks = await asyncio.gather(*(self._children.stacks(processes[each.id]) for each in children))
        return "\n\n".join(f"{title}\n{text}" for title, text in zip(titles, stacks, strict=True))
