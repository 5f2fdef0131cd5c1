"""What can happen. Children, both templates and workers, go by numbers that the lifecycle gives out."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from supervisor.settings import Settings


class LifecycleEvent(Struct):
    pass


Report = Callable[[LifecycleEvent], None]


class ReloadAsked(LifecycleEvent):
    """The first one starts the server."""

    settings: Settings | None = None
    """Those that hold once the new release serves. None leaves them as they are."""


class ScaleAsked(LifecycleEvent):
    workers: int


class StopAsked(LifecycleEvent):
    at_once: bool = False
    """Kill every child."""
    quickly: bool = False
    """Give work in progress no time, but let the app shut down."""


class ChildReady(LifecycleEvent):
    child: int
    changed_code: str | None = None
    has_lifespan: bool = False


class ChildFailed(LifecycleEvent):
    """It could not start, and says why before it exits."""

    child: int
    reason: str


class ChildExited(LifecycleEvent):
    child: int
    cause: str
    is_clean: bool = False
    """Nothing suggests that it went wrong, if it was meant to exit."""
    pid: int | None = None


class LeaveAsked(LifecycleEvent):
    child: int


class Inspected(LifecycleEvent):
    """The answer to Inspect."""

    child: int
    report: str


class Sample(NamedTuple):
    blocked_for: float
    requests: int
    private_memory: int | None


class Sampled(LifecycleEvent):
    """Comes several times a second, and so also tells of the passing of time."""

    samples: dict[int, Sample]
