"""What the lifecycle asks the master to do."""

import logging

from msgspec import Struct

from supervisor.ipc.framing import Message
from supervisor.master.lifecycle.records import Role


class Action(Struct):
    pass


class StartTemplate(Action):
    child: int
    release: int


class ForkWorker(Action):
    child: int
    template: int
    release: int
    slot: int
    role: Role
    expects_lifespan: bool


class SkipReadyPath(Action):
    """Tell a starting worker that its slot is empty."""

    child: int


class Promote(Action):
    child: int


class Tell(Action):
    """Send a child a message that changes nothing in the master."""

    child: int
    message: Message


class Retire(Action):
    child: int
    deadline: float
    stopping: bool


class Inspect(Action):
    """Fetch its stacks, and answer with Inspected unless it exits first."""

    child: int


class Kill(Action):
    child: int


class ForgetRelease(Action):
    release: int


class CloseListeners(Action):
    pass


class Say(Action):
    text: str
    level: int = logging.INFO


class Started(Action):
    """The first release serves."""


class ReloadEnded(Action):
    ok: bool
    text: str


class RefillFailed(Action):
    """A worker of the serving release did not start. It will be tried again."""

    reason: str


class Exit(Action):
    failure: str | None
