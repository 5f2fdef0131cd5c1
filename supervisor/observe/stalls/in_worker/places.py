"""Reads from a blocked stack which route it serves, and where in the app it stands."""

import os
import sysconfig
from types import FrameType
from urllib.parse import unquote

from supervisor.protocols.routes import route_of
from supervisor.worker import OWN_CODE
from supervisor.worker.frames import RunningRequest, outward

_NOT_THE_APP = (OWN_CODE, "<")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def route_in(request: RunningRequest, frame: FrameType) -> str | None:
    """None for a WebSocket, and for a target that is no path."""
    parameters: dict[str, object] = {}
    for each in outward(frame):
        if "scope" in each.f_code.co_varnames + each.f_code.co_freevars:
            if isinstance(scope := each.f_locals.get("scope"), dict):
                if scope.get("type") == "websocket":
                    return None
                if not parameters and isinstance(scope.get("path_params"), dict):
                    parameters = dict(scope["path_params"])
    path = unquote(request.target.partition(b"?")[0])
    return route_of(request.method.decode(), path, parameters) if path.startswith("/") else None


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
