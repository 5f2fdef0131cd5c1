"""What the master reports of each child."""

import msgspec

from supervisor.ipc.messages import WORKER_ROLE


class WorkerStatus(msgspec.Struct):
    slot: int
    pid: int | None
    release: int
    state: str
    restarts: int
    last_exit: str | None
    role: str = WORKER_ROLE
    uptime: float = 0.0
    connections: int = 0
    requests: int = 0
    in_flight: int = 0
    blocked_for: float = 0.0
    blocked_by: str | None = None
    lag: float = 0.0
    oldest_request: str | None = None
    oldest_request_age: float = 0.0
    latency_counts: list[int] = msgspec.field(default_factory=list)
    """Responses that took at most each of `Status.latency_bounds`, then all responses."""
    cpu_seconds: float = 0.0
    cpu_percent: float = 0.0
    rss: int = 0
    private_memory: int = 0
    changed_code: str | None = None

    @property
    def label(self) -> str:
        return label_of(self.role, self.slot)


def label_of(role: str, slot: int | None) -> str:
    """How status, top and the metrics name a child: "0" for a worker, or as in "offload-0"."""
    return str(slot) if role == WORKER_ROLE else f"{role}-{slot}"
