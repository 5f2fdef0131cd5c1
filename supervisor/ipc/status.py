"""What the master reports of itself and its children."""

import msgspec

from supervisor.cluster.messages import StateSummary


class WorkerStatus(msgspec.Struct):
    slot: int
    pid: int | None
    release: int
    state: str
    restarts: int
    last_exit: str | None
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


class Offender(msgspec.Struct):
    """A place in the code that has blocked an event loop."""

    route: str | None
    place: str
    count: int = 0
    total_seconds: float = 0.0
    worst_seconds: float = 0.0


class OffloadStatus(msgspec.Struct):
    waiting: int
    processes: list[WorkerStatus]
    learned_routes: list[str]


class Status(msgspec.Struct):
    pid: int
    app: str
    state: str
    ready: bool
    uptime: float
    addresses: list[str]
    admin_addresses: list[str]
    release: int | None
    directory: str | None
    wanted_workers: int
    restarts: int
    last_reload_error: str | None
    workers: list[WorkerStatus]
    offload: OffloadStatus
    stall_count: int
    worst_offenders: list[Offender]
    latency_bounds: list[float]
    shared_state: StateSummary
    recent_events: list[str]


class Health(msgspec.Struct):
    status: str
    ready: bool
    responsive: int
    blocked: int
    wanted: int
