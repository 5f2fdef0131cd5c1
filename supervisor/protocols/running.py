"""Which request a task works for, and what a log calls it."""

from contextvars import ContextVar
from typing import Protocol

_LONGEST_PATH = 200


class Running(Protocol):
    method: bytes
    target: bytes
    started_at: float


current_request: ContextVar[Running] = ContextVar("current_request")
"""Set in a request's task, and so in those that it starts."""


def request_name(method: bytes, target: bytes) -> str:
    """Without the query, which may hold secrets."""
    return (method + b" " + target.partition(b"?")[0][:_LONGEST_PATH]).decode("ascii", "backslashreplace")
