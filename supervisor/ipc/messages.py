"""What the master and its children say to each other."""

import os
from typing import Literal

import msgspec

from supervisor.cluster.messages import ClusterReply, ClusterRequest
from supervisor.ipc.framing import Message
from supervisor.settings import Settings

PROTOCOL = 2
"""Rises with any change to the messages or the scoreboard: a reload may start code newer than ours."""

TEMPLATE_CHANNEL = 3
"""The descriptor on which a new template finds its channel."""

STACK_BEGIN = b"\x02"
STACK_END = b"\x03"


LATENCY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)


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


class Log(Message):
    text: str


class Access(Message):
    lines: str


class Tally(Message):
    """What has happened since the last one."""

    responses: dict[int, int] = msgspec.field(default_factory=dict)
    at_most: list[int] = msgspec.field(default_factory=lambda: [0] * len(LATENCY_BOUNDS))
    """How many took at most each of LATENCY_BOUNDS."""
    seconds: float = 0.0
    lag: float = 0.0

    def add(self, other: "Tally") -> None:
        for status, count in other.responses.items():
            self.responses[status] = self.responses.get(status, 0) + count
        self.at_most = [ours + theirs for ours, theirs in zip(self.at_most, other.at_most, strict=True)]
        self.seconds += other.seconds


class Stall(Message):
    seconds: float
    place: str
    request: str | None = None
    route: str | None = None
    cause: Literal["code", "thread", "import", "garbage"] = "code"


class Ran(Message):
    """A pool process has run a request that matched `rule`, and that turned out to belong to `route`."""

    rule: str
    route: str


class Family(msgspec.Struct, array_like=True):
    name: str
    kind: str
    help: str
    samples: list[tuple[str, dict[str, str], float]]


class AppMetrics(Message):
    families: list[Family]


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
    """With the shared memories and the job queue; for a worker, also the handoff queue and listeners."""

    slot: int
    row: int
    in_pool: bool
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


class Learned(Message):
    """All the routes that --offload auto now sends to the pool."""

    rules: list[str]
    exempt: list[str]
    """Requests that a rule matches by accident, as `GET /{id}` does `GET /health`."""


class WindDown(Message):
    """To a pool process: all its workers are draining. It tells the app so, and goes on taking jobs."""


class AskMetrics(Message):
    pass


# Both ways


class Wake(Message):
    """Relayed to the worker in `row`: look at the listeners."""

    row: int


FromChild = (
    Hello | Ready | Failed | Leave | Log | Access | Tally | Stall | Ran | AppMetrics | Wake | ClusterRequest
)
FromMaster = (
    Load
    | Fork
    | Assign
    | Hurry
    | Serve
    | StopAhead
    | Drain
    | WindDown
    | Learned
    | AskMetrics
    | Wake
    | ClusterReply
)
