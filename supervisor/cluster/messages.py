"""What `supervisor.cluster` and its back end say to each other.

Each request gets one prompt `Done` or `Refused`. `Acquire` and `Subscribe` also open a registration, which
has the request's id, receives events, and lasts until `Abandon` or `Ended`.
"""

import itertools
from typing import Annotated, Any, Literal

import msgspec

from supervisor.ipc.framing import Message

MAX_NAME_SIZE = 512
MAX_VALUE_SIZE = 2 * 1024**2
MAX_BATCH_KEYS = 1000
MAX_BATCH_SIZE = 2 * MAX_VALUE_SIZE
MAX_SECONDS = 10 * 365 * 86400
MAX_REGISTRATIONS = 65536
COUNTER_MIN, COUNTER_MAX = -(2**63), 2**63 - 1

# Callers check the limits and explain them. These wider bounds only stop a peer that is not ours.
Name = Annotated[str, msgspec.Meta(max_length=4 * MAX_NAME_SIZE)]
Names = Annotated[list[Name], msgspec.Meta(max_length=MAX_BATCH_KEYS)]
Value = Annotated[bytes, msgspec.Meta(max_length=MAX_VALUE_SIZE + 4096)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=MAX_SECONDS)]
Count = Annotated[int, msgspec.Meta(gt=0)]

Reason = Literal["full", "limit", "type", "overflow", "lost", "unavailable", "unknown"]


next_id = itertools.count(1).__next__


class StoreError(Exception):
    """Raised inside a back end, and sent to the caller as `Refused`."""

    def __init__(self, reason: Reason, text: str) -> None:
        super().__init__(text)
        self.reason = reason

    @classmethod
    def cannot_count(cls, key: str) -> StoreError:
        return cls("type", f"cannot increment {key!r}: its value and the result must be 64-bit integers")

    @classmethod
    def reply_too_large(cls) -> StoreError:
        return cls("limit", f"these values come to more than {MAX_BATCH_SIZE} bytes: ask for fewer at once")

    @classmethod
    def full(cls, flag: str, budget: int) -> StoreError:
        return cls("full", f"the {budget} bytes of {flag} are used up: raise it, or keep fewer keys")


class RedisConfig(msgspec.Struct, frozen=True):
    url: str
    namespace: str
    lease: float


class ClusterMessage(Message):
    id: int


class Get(ClusterMessage):
    """Gives the value or None."""

    key: Name


class GetMany(ClusterMessage):
    """Gives a value or None for each key."""

    keys: Names


class Put(ClusterMessage):
    items: Annotated[dict[Name, Value], msgspec.Meta(max_length=MAX_BATCH_KEYS)]
    ttl: Seconds | None
    cache: bool


class Swap(ClusterMessage):
    """Gives True, or else the value that was there in place of `expected`. None stands for no value."""

    key: Name
    expected: Value | None
    value: Value
    ttl: Seconds | None
    cache: bool


class Incr(ClusterMessage):
    """Gives the new count. Counters are stored as decimal text, as in Redis."""

    key: Name
    amount: int
    ttl: Seconds | None


class Delete(ClusterMessage):
    """Gives how many of the keys existed."""

    keys: Names


class ListKeys(ClusterMessage):
    """Gives some keys and the next cursor, which is None at the end."""

    prefix: Name
    cursor: Name | None


class ReadNote(ClusterMessage):
    """Gives what the last attempt of a `once` wrote, or None."""

    name: Name
    per_release: bool


class WriteNote(ClusterMessage):
    """An empty `failure` records success."""

    name: Name
    per_release: bool
    failure: Name


class Acquire(ClusterMessage):
    """Gives a fencing token, or None. With `wait`, None is followed by `Granted` in its turn."""

    name: Name
    limit: Count
    wait: bool


class Subscribe(ClusterMessage):
    topic: Name


class Abandon(ClusterMessage):
    """Ends a registration in whatever state it is, so that a cancelled caller need not know."""

    registration: int


class Publish(ClusterMessage):
    """Gives the number of receivers."""

    topic: Name
    payload: Value


class Introduce(ClusterMessage):
    worker_id: Name


class Locate(ClusterMessage):
    """Gives the id of the worker in a slot, or None."""

    slot: int


class AskBackend(ClusterMessage):
    """Gives the RedisConfig, or None if the state is in the master."""


class Done(ClusterMessage):
    result: Any


class Refused(ClusterMessage):
    reason: Reason
    text: str


class Granted(ClusterMessage):
    token: int


class Delivery(ClusterMessage):
    payload: bytes


class Ended(ClusterMessage):
    reason: Reason
    text: str


class TakesTraffic(ClusterMessage):
    """The worker's release has proved itself, so the worker may own singletons."""


RegistrationEvent = Granted | Delivery | Ended
ClusterReply = Done | Refused | RegistrationEvent | TakesTraffic
