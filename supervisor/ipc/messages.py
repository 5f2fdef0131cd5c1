"""What the master and its children say to each other. Each feature has messages of its own besides."""

import os

from supervisor.ipc.framing import Message
from supervisor.settings import Settings

PROTOCOL = 3
"""Rises with any change to a message or the scoreboard, since a reload may start another version."""

WORKER_ROLE = "worker"
"""The name of the role that serves connections, as `Assign` and status give it."""
TEMPLATE_CHANNEL = 3
"""The descriptor on which a new template finds its channel."""

STACK_BEGIN = b"\x02"
STACK_END = b"\x03"


# From a child


class Hello(Message):
    """Always first, and the same in every version."""

    protocol: int
    pid: int


class Ready(Message):
    changed_code: str | None = None
    """A loaded file that is newer than the release."""
    has_lifespan: bool = False
    """The app has completed a lifespan start-up."""


class Failed(Message):
    reason: str


class Leave(Message):
    """This worker was sent TERM, and asks to be replaced."""


# From the master


class Load(Message):
    """To a template, with its stack pipe."""

    settings: Settings
    release: int
    released_at: float
    working_path: bytes
    app_path: bytes
    host_path: list[bytes]
    """Where a host program imports from. These three are bytes, since a folder's name need not be UTF-8."""

    @property
    def working_directory(self) -> str:
        return os.fsdecode(self.working_path)

    @property
    def app_directory(self) -> str:
        return os.fsdecode(self.app_path)


class Fork(Message):
    """To a template, with the new worker's channel and stack pipe."""


class Assign(Message):
    """Tells a forked child what to become. The scoreboard and other shared descriptors come with it."""

    role: str
    slot: int
    row: int
    expects_lifespan: bool
    """The serving release's start-up completed, so an exception in this one's is a failure."""


class Hurry(Message):
    """To a starting worker whose slot is empty: serve even if --ready-path does not pass."""


class Serve(Message):
    pass


class StopAhead(Message):
    """--drain-delay has begun: go on serving, and tell clients to go elsewhere."""


class Drain(Message):
    deadline: float
    """On the monotonic clock, which all processes share. A later Drain may bring it forward."""
    stopping: bool
    """The whole server is stopping, so no other worker will take idle connections."""


# Both ways


class Wake(Message):
    """Asks the worker in a row of the scoreboard to watch the listeners. The master relays it."""

    row: int


FromChild = Hello | Ready | Failed | Leave | Wake
FromMaster = Load | Fork | Assign | Hurry | Serve | StopAhead | Drain | Wake
