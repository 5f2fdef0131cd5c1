"""How many workers to run when nobody says."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from supervisor.settings import MAX_WORKERS, Settings


def worker_count(settings: Settings, origin: str | None = None) -> tuple[int, str]:
    """The count and the reason for it. `origin` is that of the setting."""
    if settings.workers:
        return settings.workers, "as asked" if origin in (None, "argument") else f"from {origin}"
    count, reason = usable_cores(Path("/"))
    return min(count, MAX_WORKERS), reason


def usable_cores(root: Path) -> tuple[int, str]:
    cores = os.cpu_count() or 1
    reason = "one per core"
    with suppress(AttributeError, OSError):
        if (allowed := len(os.sched_getaffinity(0))) < cores:
            cores, reason = allowed, "one per core of the CPU affinity"
    quota = min(_quotas(root), default=math.inf)
    if quota < cores:
        # The count is rounded up, since one worker could never use the half core of a quota of 1.5.
        return math.ceil(quota), f"for a cgroup CPU quota of {quota:g}"
    return cores, reason


def _quotas(root: Path) -> Iterator[float]:
    """In cores, for this process's cgroup and each one above it, in both versions of cgroups."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                with suppress(OSError, ValueError):  # The group may be missing, or its quota be "max".
                    quota, period = map(int, " ".join((mount / level / f).read_text() for f in files).split())
                    if quota > 0:
                        yield quota / period
