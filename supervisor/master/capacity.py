"""How many workers and clients the master has descriptors for."""

import resource
from contextlib import suppress

from supervisor.system import descriptors

_OWN = 40
# A slot has a worker, its successor and a pool process, each with a channel and a stack pipe, and the two far
# ends of a process that is starting.
_PER_WORKER = 8


def highest_limit() -> int:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, and refuses more than OPEN_MAX.
    return 10240 if hard == resource.RLIM_INFINITY else hard


def raise_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (highest_limit(), hard))


def most_clients(wanted: int) -> int:
    """The bound for the control socket, and for --admin. Neither may use up what a reload needs."""
    return min(wanted, descriptors.limit() // 16)


def why_too_many(workers: int, limit: int | None = None) -> str | None:
    limit = limit or descriptors.limit()
    needed = (_OWN + _PER_WORKER * workers) * 8 // 7  # The last eighth is for those clients.
    if needed <= limit:
        return None
    return (
        f"the limit on open files is {limit}, and {workers} worker{'s' * (workers > 1)} would "
        f"need {needed}: raise the hard limit (ulimit -Hn, LimitNOFILE), or run fewer workers"
    )
