"""State, locks, messages and jobs that all workers share.

They live in the master, and as long as it does, unless `--state` moves them to Redis.
"""

from supervisor.cluster import blocking
from supervisor.cluster.current import current_link as _current_link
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
from supervisor.cluster.identity import Worker as _Worker
from supervisor.cluster.in_process import local
from supervisor.cluster.jobs import once, singleton
from supervisor.cluster.locks import Hold, lock, semaphore
from supervisor.cluster.questions import answer, ask
from supervisor.cluster.topics import Subscription, publish, subscribe
from supervisor.cluster.values import MISSING
from supervisor.cluster.values import State as _State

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

state = _State(_current_link)
worker = _Worker()
