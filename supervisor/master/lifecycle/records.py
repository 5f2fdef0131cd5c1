"""What the lifecycle remembers of children, slots and releases."""

import enum
import math
from dataclasses import dataclass, field

from supervisor.settings import Settings

STABLE_AFTER = 5.0
_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0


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
    template: "Child | None" = None
    backoff: Backoff = field(default_factory=Backoff)
    has_lifespan: bool = False
    """One of its processes has completed a lifespan start-up."""
    pool_size: int = 0
    pool_slots: "list[Slot]" = field(default_factory=list)
    pool_failed: bool = False
    """The last try to start a pool process came to nothing."""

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
    release: Release
    slot: Slot | None
    """None for a template."""
    born: float
    deadline: float
    """When it has taken too long to start or to exit."""
    jitter: float
    in_pool: bool = False
    state: State = State.STARTING
    since: float = 0.0
    """When it entered its state."""
    drain_deadline: float = math.inf
    told_to_hurry: bool = False
    told_to_wind_down: bool = False
    """For a worker, of --drain-delay. For a pool process, that all its workers are draining."""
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
        role = (
            f"{'offload process' if self.in_pool else 'worker'} {self.slot.number}"
            if self.slot
            else "the template"
        )
        return f"{role} of release {self.release.number}"

    @property
    def pending(self) -> bool:
        return self.state in (State.STARTING, State.READY)
