"""Run a server from Python. Options are those of `supervisor run`, with underscores."""

from importlib import import_module
from typing import TYPE_CHECKING

from supervisor.settings import StartupError

if TYPE_CHECKING:
    from supervisor.ipc.control_client import ControlError
    from supervisor.ipc.notices import (
        Event,
        EventsDropped,
        ReloadFailed,
        ReloadFinished,
        WorkerExited,
        WorkerReady,
        WorkerStalled,
    )
    from supervisor.ipc.status import Status, WorkerStatus
    from supervisor.server.checking import Setting, check
    from supervisor.server.embedded import Supervisor
    from supervisor.server.foreground import run

__all__ = [
    "ControlError",
    "Event",
    "EventsDropped",
    "ReloadFailed",
    "ReloadFinished",
    "Setting",
    "StartupError",
    "Status",
    "Supervisor",
    "WorkerExited",
    "WorkerReady",
    "WorkerStalled",
    "WorkerStatus",
    "become_master",
    "check",
    "run",
]

_HOMES = {
    "ControlError": "ipc.control_client",
    "Setting": "server.checking",
    "Status": "ipc.status",
    "Supervisor": "server.embedded",
    "WorkerStatus": "ipc.status",
    "check": "server.checking",
    "run": "server.foreground",
}


def become_master(app: str | None = None, **options: object) -> None:
    """Make this very process the master until it is stopped, as the command does.

    It takes over the process's signals, children, title and user, so call it from the main thread of a
    program that has nothing else to do. Raises StartupError if the server never becomes ready.
    """
    from supervisor.master.startup import run_master

    run_master({"app": app, **options})


if not TYPE_CHECKING:

    def __getattr__(name):
        # On first use, so that a master does not carry the code of a host, nor a host that of a master.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"supervisor.{_HOMES.get(name, 'ipc.notices')}"), name)

    def __dir__():
        return __all__
