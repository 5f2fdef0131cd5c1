"""Puts together what `status`, `stacks` and the health checks show. None waits for a worker."""

import asyncio
import logging
import os
import time
from collections import deque

from supervisor.cluster.in_master.hub import Hub
from supervisor.ipc.messages import LATENCY_BOUNDS
from supervisor.ipc.status import Health, OffloadStatus, Status, WorkerStatus
from supervisor.master.children import Children
from supervisor.master.lifecycle.machine import Lifecycle
from supervisor.master.lifecycle.records import Child, State
from supervisor.master.listeners import Listeners
from supervisor.master.monitor import Monitor
from supervisor.master.releases import Releases

_USAGE_WAIT = 0.25
_OFFENDERS = 5
_BLOCKED = 0.2


class _RecentEvents(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.lines: deque[str] = deque(maxlen=20)

    def emit(self, record: logging.LogRecord) -> None:
        headline = record.getMessage().partition("\n")[0][:400]
        self.lines.append(time.strftime("%H:%M:%S ", time.localtime(record.created)) + headline)


class Reports:
    def __init__(
        self,
        lifecycle: Lifecycle,
        children: Children,
        monitor: Monitor,
        releases: Releases,
        hub: Hub,
        listeners: Listeners,
    ) -> None:
        self.last_reload_error: str | None = None
        self.admin_addresses: list[str] = []
        self.children = children
        self.listeners = listeners
        self._lifecycle = lifecycle
        self._monitor = monitor
        self._releases = releases
        self._hub = hub
        self._started_at = time.monotonic()
        self._events = _RecentEvents()
        logging.getLogger("supervisor").addHandler(self._events)

    async def status(self) -> Status:
        await self.refresh_usage(_USAGE_WAIT)
        return self.snapshot()

    async def refresh_usage(self, patience: float) -> None:
        await asyncio.wait([self._monitor.measure()], timeout=patience)

    def snapshot(self) -> Status:
        fleet = self._lifecycle.fleet
        telemetry = self.children.telemetry
        workers = [self._describe(worker) for worker in fleet.workers()]
        held = {worker.slot for worker in fleet.workers(State.STARTING, State.READY, State.SERVING)}
        if fleet.current and not self._lifecycle.stopping:
            workers += [
                WorkerStatus(
                    slot.number, None, fleet.current.number, "waiting", slot.restarts, slot.last_exit
                )
                for slot in fleet.wanted_slots()
                if slot not in held
            ]
        pool = [self._describe(child) for child in fleet.children.values() if child.in_pool]
        return Status(
            pid=os.getpid(),
            app=fleet.settings.app,
            state=self._lifecycle.state,
            ready=self._lifecycle.ready,
            uptime=round(time.monotonic() - self._started_at, 3),
            addresses=self.listeners.addresses,
            admin_addresses=self.admin_addresses,
            release=fleet.current.number if fleet.current else None,
            directory=self._releases.pin(fleet.current.number).load.app_directory if fleet.current else None,
            wanted_workers=fleet.wanted,
            restarts=fleet.restarts,
            last_reload_error=self.last_reload_error,
            workers=sorted(workers, key=lambda worker: worker.slot),
            offload=OffloadStatus(self.children.job_queues.waiting, pool, telemetry.learner.rules),
            stall_count=telemetry.stalls.count,
            worst_offenders=telemetry.stalls.worst(_OFFENDERS),
            latency_bounds=list(LATENCY_BOUNDS),
            shared_state=self._hub.summary(),
            recent_events=list(self._events.lines),
        )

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
        process = self.children.processes[worker.id]
        assert slot and process.row is not None
        board = self.children.board
        reading = board.read(process.row)
        oldest, began = board.oldest_request(process.row)
        vitals = self._monitor.vitals(worker.id)
        now = time.monotonic()
        blocked_by = board.blocker(process.row)
        if not blocked_by and vitals.blocked_for >= _BLOCKED and reading.started > reading.finished:
            # C code that holds the GIL keeps the worker from saying.
            blocked_by = f"{board.last_request(process.row)} (the last to begin)"
        return WorkerStatus(
            slot=slot.number,
            pid=process.pid,
            release=worker.release.number,
            state=worker.state.value,
            restarts=slot.restarts,
            last_exit=slot.last_exit,
            uptime=round(now - worker.born, 3),
            connections=reading.connections,
            requests=reading.started,
            in_flight=max(reading.started - reading.finished, 0),
            blocked_for=round(vitals.blocked_for, 1),
            blocked_by=blocked_by or None,
            lag=round(process.recent_lag, 4),
            oldest_request=oldest or None,
            oldest_request_age=round(now - began, 1) if oldest else 0.0,
            latency_counts=[*process.tally.at_most, sum(process.tally.responses.values())],
            cpu_seconds=round(vitals.usage.cpu_seconds, 2),
            cpu_percent=round(vitals.cpu_percent, 1),
            rss=vitals.usage.rss,
            private_memory=vitals.usage.private_memory,
            changed_code=worker.changed_code,
        )

    async def stacks(self) -> str:
        processes = self.children.processes
        children = [child for child in self._lifecycle.fleet.children.values() if child.slot]
        titles = [
            f"{str(each).capitalize()} (pid {processes[each.id].pid}, {each.state})" for each in children
        ]
        stacks = await asyncio.gather(*(self.children.stacks(processes[each.id]) for each in children))
        return "\n\n".join(f"{title}\n{text}" for title, text in zip(titles, stacks, strict=True))
