"""The lifecycle events that a host program hears of. `supervisor.server` exports them."""

import msgspec


class Event(msgspec.Struct, tag=True, array_like=True, frozen=True):
    """Base of the lifecycle events."""


class WorkerReady(Event, frozen=True):
    """A worker has started, and now takes traffic."""

    slot: int
    pid: int
    release: int


class WorkerExited(Event, frozen=True):
    slot: int
    pid: int | None
    """None for a worker that never got as far as to greet the master."""
    release: int
    cause: str
    """Such as "exit code 0" or "signal SIGKILL"."""
    expected: bool
    """It had been told to retire or stop, and did so cleanly."""


class WorkerStalled(Event, frozen=True):
    """A worker's event loop was blocked, and runs again."""

    slot: int
    pid: int
    seconds: float
    request: str | None
    place: str | None


class ReloadFinished(Event, frozen=True):
    release: int


class ReloadFailed(Event, frozen=True):
    reason: str


class EventsDropped(Event, frozen=True):
    """Stands for events that were lost because the host did not keep up."""

    count: int


AnyEvent = WorkerReady | WorkerExited | WorkerStalled | ReloadFinished | ReloadFailed | EventsDropped
