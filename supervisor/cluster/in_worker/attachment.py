"""Ties a worker to the shared state."""

from urllib.parse import unquote

from supervisor.cluster.in_worker.current import install
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.in_worker.loops import BACKEND_TASK
from supervisor.cluster.redis_config import redis_config
from supervisor.ipc.messages import WORKER_ROLE
from supervisor.worker.half import WorkerHalf
from supervisor.worker.process import AppProcess


class Attachment(Link, WorkerHalf):
    task_name = BACKEND_TASK

    def __init__(self, process: AppProcess) -> None:
        super().__init__(process.loop, process.channel)
        self.role, self.slot, self.release = (
            process.assignment.role,
            process.assignment.slot,
            process.load.release,
        )
        if process.settings.ready_path and self.role == WORKER_ROLE:
            self.ready_path = unquote(process.settings.ready_path.partition("?")[0])
        if config := redis_config(process.settings):
            self.use_redis(config)
        install(self)

    def on_drain(self) -> None:
        self.draining.set()
