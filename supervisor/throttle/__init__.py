"""ASGI middleware that turns requests away."""

from supervisor.throttle.admission import Admission, overload_switch, remember, set_overload
from supervisor.throttle.rate_limit import RateLimit, client_address

__all__ = ["Admission", "RateLimit", "client_address", "overload_switch", "remember", "set_overload"]
