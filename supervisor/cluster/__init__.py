"""State, locks, messages and jobs that all workers share.

They live in the master, and as long as it does, unless `--state` moves them to Redis.
"""

from typing import TYPE_CHECKING

from supervisor.lazy import export_lazily

if TYPE_CHECKING:
    from supervisor.cluster import blocking
    from supervisor.cluster.errors import (
        AskFailed,
        ClusterError,
        LeaseLost,
        LimitExceeded,
        NotAttached,
        OnceFailed,
        OutcomeUnknown,
        StoreFull,
        SubscriberOverflow,
        Unavailable,
        UnsupportedValue,
        WaitTimeout,
        WrongType,
    )
    from supervisor.cluster.in_process import local
    from supervisor.cluster.in_worker.identity import worker
    from supervisor.cluster.in_worker.jobs import once, singleton
    from supervisor.cluster.in_worker.locks import Hold, lock, semaphore
    from supervisor.cluster.in_worker.questions import answer, ask
    from supervisor.cluster.in_worker.state import MISSING, state
    from supervisor.cluster.in_worker.topics import Subscription, publish, subscribe

__all__ = [
    "MISSING",
    "AskFailed",
    "ClusterError",
    "Hold",
    "LeaseLost",
    "LimitExceeded",
    "NotAttached",
    "OnceFailed",
    "OutcomeUnknown",
    "StoreFull",
    "SubscriberOverflow",
    "Subscription",
    "Unavailable",
    "UnsupportedValue",
    "WaitTimeout",
    "WrongType",
    "answer",
    "ask",
    "blocking",
    "local",
    "lock",
    "once",
    "publish",
    "semaphore",
    "singleton",
    "state",
    "subscribe",
    "worker",
]

_MODULES = {
    ".blocking": "blocking",
    ".in_process": "local",
    ".in_worker.identity": "worker",
    ".in_worker.jobs": "once singleton",
    ".in_worker.locks": "Hold lock semaphore",
    ".in_worker.questions": "answer ask",
    ".in_worker.state": "MISSING state",
    ".in_worker.topics": "Subscription publish subscribe",
}
export_lazily(globals(), ".errors", _MODULES)
