"""What the halves of the offload pool say to each other. The jobs themselves go through `job_queue`."""

import msgspec

from supervisor.ipc.framing import Message
from supervisor.ipc.status import WorkerStatus
from supervisor.settings import Settings

ROLE = "offload"


def learns_routes(settings: Settings) -> bool:
    return "auto" in settings.offload


class Ran(Message):
    """A pool process has run a request that matched `rule`, and that turned out to belong to `route`."""

    rule: str
    route: str


class Learned(Message):
    """All the routes that --offload auto now sends to the pool."""

    rules: list[str]
    exempt: list[str]
    """Requests that a rule matches by accident, as `GET /{id}` does `GET /health`."""


class WindDown(Message):
    """To a pool process: all its workers are draining. It tells the app so, and goes on taking jobs."""


class OffloadStatus(msgspec.Struct):
    waiting: int
    processes: list[WorkerStatus]
    learned_routes: list[str]
