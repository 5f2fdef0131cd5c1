"""`cluster.worker`."""

from supervisor.cluster.in_worker.current import current_link
from supervisor.ipc.messages import WORKER_ROLE


class WorkerIdentity:
    @property
    def slot(self) -> int:
        """A small number that a worker's replacement inherits. During a reload, both have it."""
        link = current_link()
        # Other roles count down from -1, so that `if cluster.worker.slot == 0` holds in one process only.
        return link.slot if link.role == WORKER_ROLE else -1 - link.slot

    @property
    def id(self) -> str:
        """Names this one process, on any machine."""
        return current_link().worker_id

    @property
    def draining(self) -> bool:
        """Whether this worker is retiring or stopping."""
        return current_link().draining.is_set

    async def wait_for_drain(self) -> None:
        await current_link().draining.wait()


worker = WorkerIdentity()
