"""ASGI middleware that turns requests away."""

from typing import TYPE_CHECKING

from supervisor.lazy import export_lazily

if TYPE_CHECKING:
    from supervisor.throttle.admission.in_worker.middleware import (
        Admission,
        overload_switch,
        remember,
        set_overload,
    )
    from supervisor.throttle.rate_limit.in_worker.middleware import RateLimit, client_address

__all__ = ["Admission", "RateLimit", "client_address", "overload_switch", "remember", "set_overload"]

_MODULES = {".admission.in_worker.middleware": "Admission overload_switch remember set_overload"}
export_lazily(globals(), ".rate_limit.in_worker.middleware", _MODULES)
