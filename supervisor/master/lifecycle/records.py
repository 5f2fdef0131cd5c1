"""What the lifecycle remembers of children, slots and releases."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from supervisor.ipc.messages import WORKER_ROLE
from supervisor.settings import Settings

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0


class Role(NamedTuple):
    """A kind of child. The core has templates and workers, and a feature may add others."""

    name: str
    noun: str
    is_essential: bool = True
    """A release cannot come up without it."""
    stable_after: float = 5.0
    """One that dies sooner after its start is replaced with a growing delay."""
    hang_timeout: Callable[[Settings], float] = lambda settings: settings.hang_timeout
    hang_text: str = "its event loop was blocked"


TEMPLATE = Role("template", "the template")
WORKER = Role(WORKER_ROLE, "worker")


class State(enum.StrEnum):
    STARTING = "starting"
    READY = "ready"
    """A template that has loaded, or a worker that has started and awaits its turn."""
    SERVING = "serving"
    DRAINING = "draining"
    ENDING = "ending"
    """Failed or killed. Only its exit is awaited."""


@dataclass
class Backoff:
    failures: int = 0
    until: float = -math.inf

    def fail(self, now: float, was_stable: bool) -> float:
        """Note a failure, and return the delay before the next try: none for the first in a row."""
        self.failures = 1 if was_stable else self.failures + 1
        doubled = _FIRST_DELAY * 2.0 ** min(self.failures - 2, 16)
        delay = min(doubled, _LONGEST_DELAY) if self.failures > 1 else 0.0
        self.until = now + delay
        return delay


@dataclass(eq=False)
class Release:
    number: int
    settings: Settings
    template: Child | None = None
    backoff: Backoff = field(default_factory=Backoff)
    has_lifespan: bool = False
    """One of its processes has completed a lifespan start-up."""
    start_failed: bool = False
    """The last try to start its template, or another child that is no worker, came to nothing."""

    @property
    def can_fork(self) -> bool:
        return self.template is not None and self.template.state is State.READY


@dataclass(eq=False)
class Slot:
    number: int
    restarts: int = 0
    last_exit: str | None = None
    backoff: Backoff = field(default_factory=Backoff)


@dataclass(eq=False)
class Child:
    id: int
    role: Role
    release: Release
    slot: Slot | None
    """None for a template."""
    born: float
    deadline: float
    """When it has taken too long to start or to exit."""
    jitter: float
    state: State = State.STARTING
    since: float = 0.0
    """When it entered its state."""
    drain_deadline: float = math.inf
    told_to_hurry: bool = False
    warned_of_drain: bool = False
    blamed_for_delay: bool = False
    """The log has said that a replacement waits for it."""
    has_served: bool = False
    told_of_stop: bool = False
    kill_reason: str | None = None
    """Why it is about to be killed, while its stacks are fetched."""
    recycle_reason: str | None = None
    """Why it is due to be recycled."""
    is_over_memory: bool = False
    memory_limit: int | None = None
    changed_code: str | None = None

    def __str__(self) -> str:
        name = f"{self.role.noun} {self.slot.number}" if self.slot else self.role.noun
        return f"{name} of release {self.release.number}"

    @property
    def pending(self) -> bool:
        return self.state in (State.STARTING, State.READY)
