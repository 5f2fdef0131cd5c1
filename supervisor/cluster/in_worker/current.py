"""Which link the module-level API uses."""

import os

from supervisor.cluster.errors import NotAttached
from supervisor.cluster.in_worker.link import Link

_link: Link | None = None
_why_not = (
    "supervisor.cluster works only in a worker: serve the app with `supervisor run`, and call it from "
    "lifespan or a handler, not at import. In tests, wrap the calls in `with cluster.local():`"
)


def current_link() -> Link:
    if _link is None:
        raise NotAttached(_why_not)
    return _link


def is_attached() -> bool:
    return _link is not None


def install(link: Link | None) -> None:
    global _link
    _link = link


def _detach_in_child() -> None:
    global _link, _why_not
    if _link is not None:
        _link = None
        _why_not = (
            "supervisor.cluster does not work in a process that the app forked: make the call in the "
            "worker, and pass the result to this process"
        )


os.register_at_fork(after_in_child=_detach_in_child)
