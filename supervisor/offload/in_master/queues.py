"""Holds each release's queue of offloaded jobs, and tells the lifecycle when jobs are left waiting."""

import asyncio
from collections.abc import Callable

from supervisor.offload.in_master.pool import JobsWaiting
from supervisor.offload.job_queue import JobQueue
from supervisor.system.descriptors import Anchor

_PATIENCE = 0.01
_REST = 0.05


class JobQueues:
    def __init__(self, loop: asyncio.AbstractEventLoop, report: Callable[[JobsWaiting], None]) -> None:
        self._loop = loop
        self._report = report
        self._queues: dict[int, JobQueue] = {}
        self._anchors: dict[int, Anchor] = {}

    @property
    def waiting(self) -> int:
        return sum(queue.waiting for queue in self._queues.values())

    def of(self, release: int) -> JobQueue:
        if release not in self._queues:
            queue = JobQueue.create()
            self._anchors[release] = Anchor(queue.receiver)
            self._queues[release] = queue
            self._watch(release)
        return self._queues[release]

    def forget(self, release: int) -> None:
        if queue := self._queues.pop(release, None):
            self._loop.remove_reader(queue.receiver.fileno())
            self._anchors.pop(release).close()
            queue.close()

    def _watch(self, release: int) -> None:
        if queue := self._queues.get(release):
            self._loop.add_reader(queue.receiver.fileno(), self._notice, release)

    def _notice(self, release: int) -> None:
        # Jobs do not pass through the master, which looks only now and then.
        self._loop.remove_reader(self._queues[release].receiver.fileno())
        self._loop.call_later(_PATIENCE, self._count, release)
        self._loop.call_later(_REST, self._watch, release)

    def _count(self, release: int) -> None:
        if (queue := self._queues.get(release)) and (waiting := queue.waiting):
            self._report(JobsWaiting(release, waiting))
