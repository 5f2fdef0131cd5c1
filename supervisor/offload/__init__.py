"""Keeps heavy work off the event loop: in a pool of lower-priority processes, or in small steps."""

from typing import TYPE_CHECKING

from supervisor.lazy import export_lazily

if TYPE_CHECKING:
    from supervisor.offload.errors import Crashed, OffloadError, PoolFull, RemoteTraceback
    from supervisor.offload.in_worker.buffers import SharedBuffer
    from supervisor.offload.in_worker.calls import local, partition, run

__all__ = [
    "Crashed",
    "OffloadError",
    "PoolFull",
    "RemoteTraceback",
    "SharedBuffer",
    "local",
    "partition",
    "run",
]

_MODULES = {
    ".in_worker.buffers": "SharedBuffer",
    ".in_worker.calls": "local partition run",
}
export_lazily(globals(), ".errors", _MODULES)
