"""Reads from a task which request it runs."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from supervisor.protocols.running import current_request, request_name


@dataclass
class RunningRequest:
    method: bytes
    target: bytes
    started_at: float

    def __str__(self) -> str:
        return request_name(self.method, self.target)


def request_of(task: asyncio.Task[Any] | None) -> RunningRequest | None:
    """The request whose handler runs in this task, or started it."""
    if task and (request := task.get_context().get(current_request)):
        return RunningRequest(request.method, request.target, request.started_at)
    return None


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
