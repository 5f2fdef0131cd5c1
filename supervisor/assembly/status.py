"""The whole status: the fields of the core, and those that each feature adds."""

import msgspec

from supervisor.ipc.status import WorkerStatus
from supervisor.observe.stalls.messages import Offender
from supervisor.offload.messages import OffloadStatus
from supervisor.throttle.admission.messages import Switch


class StateSummary(msgspec.Struct):
    """What the master holds. With Redis, that is nothing."""

    backend: str
    keys: int
    memory: int
    rate_limit_keys: int = 0
    rate_limit_memory: int = 0
    overload_switch: Switch = "auto"


class Status(msgspec.Struct, kw_only=True):
    pid: int
    app: str
    state: str
    ready: bool
    uptime: float
    addresses: list[str]
    admin_addresses: list[str] = msgspec.field(default_factory=list)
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
