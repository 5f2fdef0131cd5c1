"""Reads from a task and its stack which request it runs, and where in the app it stands."""

import asyncio
import os
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any
from urllib.parse import unquote

from supervisor.protocols.routes import route_of
from supervisor.protocols.running import current_request, request_name
from supervisor.system.asyncio_internals import contexts_of
from supervisor.worker import OWN_CODE

_NOT_THE_APP = (OWN_CODE, "<")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


@dataclass
class RunningRequest:
    method: bytes
    target: bytes
    started_at: float

    def __str__(self) -> str:
        return request_name(self.method, self.target)

    def route(self, frame: FrameType) -> str | None:
        """None for what --offload cannot move."""
        parameters: dict[str, object] = {}
        for each in outward(frame):
            if "scope" in each.f_code.co_varnames + each.f_code.co_freevars:
                if isinstance(scope := each.f_locals.get("scope"), dict):
                    if scope.get("type") == "websocket":
                        return None
                    if not parameters and isinstance(scope.get("path_params"), dict):
                        parameters = dict(scope["path_params"])
        path = unquote(self.target.partition(b"?")[0])
        return route_of(self.method.decode(), path, parameters) if path.startswith("/") else None


def request_of(task: asyncio.Task[Any] | None) -> RunningRequest | None:
    """The request whose handler runs in this task, or started it."""
    for context in contexts_of(task):
        if request := context.get(current_request):
            return RunningRequest(request.method, request.target, request.started_at)
    return None


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def place_in_app(frame: FrameType, app_directory: str, app_package: str) -> str:
    """The innermost line of the app's own code, or else of a library."""

    def distance(frame: FrameType) -> int:
        file = frame.f_code.co_filename
        is_installed = "-packages" + os.sep in file
        if file.startswith(_NOT_THE_APP) or (file.startswith(_STANDARD_LIBRARY) and not is_installed):
            return 3
        is_in_package = str(frame.f_globals.get("__name__")).partition(".")[0] == app_package
        if is_in_package or (file.startswith(app_directory + os.sep) and not is_installed):
            return 0
        return 2 if is_installed else 1

    closest = min(outward(frame), key=distance)
    return f"{closest.f_code.co_filename}:{closest.f_lineno} in {closest.f_code.co_name}"
