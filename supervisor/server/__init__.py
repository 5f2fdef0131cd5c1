"""Run a server from Python. Options are those of `supervisor run`, with underscores."""

from typing import TYPE_CHECKING

from supervisor.lazy import export_lazily
from supervisor.settings import StartupError

if TYPE_CHECKING:
    from supervisor.assembly.status import Status
    from supervisor.ipc.status import WorkerStatus
    from supervisor.server.checking import Setting, check
    from supervisor.server.client import ControlError
    from supervisor.server.embedded import Supervisor
    from supervisor.server.events import (
        Event,
        EventsDropped,
        ReloadFailed,
        ReloadFinished,
        WorkerExited,
        WorkerReady,
        WorkerStalled,
    )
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

_MODULES = {
    ".checking": "Setting check",
    ".client": "ControlError",
    ".embedded": "Supervisor",
    ".foreground": "run",
    "supervisor.assembly.status": "Status",
    "supervisor.ipc.status": "WorkerStatus",
}
export_lazily(globals(), ".events", _MODULES)


def become_master(app: str | None = None, **options: object) -> None:
    """Make this very process the master until it is stopped, as the command does.

    It takes over the process's signals, children, title and user, so call it from the main thread of a
    program that has nothing else to do. Raises StartupError if the server never becomes ready.
    """
    from supervisor.assembly.startup import run_master

    run_master({"app": app, **options})
