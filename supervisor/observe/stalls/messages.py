"""A report of one blocked event loop, and the totals that status shows."""

from typing import Literal

import msgspec

from supervisor.ipc.framing import Message


class Stall(Message):
    seconds: float
    place: str
    request: str | None = None
    route: str | None = None
    cause: Literal["code", "thread", "import", "garbage"] = "code"


class Offender(msgspec.Struct):
    """A place in the code that has blocked an event loop."""

    route: str | None
    place: str
    count: int = 0
    total_seconds: float = 0.0
    worst_seconds: float = 0.0
