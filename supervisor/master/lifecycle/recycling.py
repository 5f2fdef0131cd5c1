"""When a worker is due to be recycled."""

from supervisor.master.lifecycle.events import Sample
from supervisor.master.lifecycle.records import Child
from supervisor.settings import Settings

JITTER = 0.1
"""Limits on requests and age stretch by up to this much, so that workers born together part."""

_MIB = 1024 * 1024


def set_memory_limit(worker: Child, memory: int, limit: int) -> str | None:
    """Given a worker's first sample. Returns a warning if the limit cannot hold as it is."""
    worker.memory_limit = limit
    if memory < limit:
        return None
    # Its replacement would be over the limit too, and so on without end.
    worker.memory_limit += memory
    return (
        f"{worker} starts with {memory // _MIB} MiB of private memory, which is above --max-memory: "
        f"it will be recycled at {worker.memory_limit // _MIB} MiB"
    )


def inspect(worker: Child, sample: Sample, settings: Settings, now: float) -> None:
    """Mark a serving worker that is due. Memory outranks the other reasons, since it cannot wait."""
    memory = sample.private_memory or 0
    if worker.memory_limit and memory > worker.memory_limit and not worker.is_over_memory:
        worker.is_over_memory = True
        worker.recycle_reason = f"its private memory is {memory // _MIB} MiB"
    worker.recycle_reason = worker.recycle_reason or _other_reason(worker, sample, settings, now)


def _other_reason(worker: Child, sample: Sample, settings: Settings, now: float) -> str | None:
    if settings.max_requests and sample.requests >= int(settings.max_requests * worker.jitter):
        return f"it has served {sample.requests} requests"
    if settings.max_age and now - worker.since >= settings.max_age * worker.jitter:
        return f"it has served for {now - worker.since:.0f} s"
    return None
