"""What can happen. Children, both templates and workers, go by numbers that the lifecycle gives out."""

from typing import NamedTuple

from msgspec import Struct

from supervisor.settings import Settings


class Event(Struct):
    pass


class ReloadAsked(Event):
    """The first one starts the server."""

    settings: Settings | None = None
    """Those that hold once the new release serves. None leaves them as they are."""


class ScaleAsked(Event):
    workers: int


class StopAsked(Event):
    at_once: bool = False
    """Kill every child."""
    quickly: bool = False
    """Give work in progress no time, but let the app shut down."""


class ChildReady(Event):
    child: int
    changed_code: str | None = None
    has_lifespan: bool = False


class ChildFailed(Event):
    """It could not start, and says why before it exits."""

    child: int
    reason: str


class ChildExited(Event):
    child: int
    cause: str
    is_clean: bool = False
    """Nothing suggests that it went wrong, if it was meant to exit."""


class LeaveAsked(Event):
    child: int


class JobsWaiting(Event):
    release: int
    count: int


class Inspected(Event):
    """The answer to Inspect."""

    child: int
    report: str


class Stalled(Event):
    """A worker's loop was blocked, and runs again. The lifecycle takes no action on it."""

    child: int
    seconds: float
    request: str | None
    place: str | None


class Sample(NamedTuple):
    blocked_for: float
    requests: int
    private_memory: int | None


class Sampled(Event):
    """Comes several times a second, and so also tells of the passing of time."""

    samples: dict[int, Sample]
