"""What asyncio has no public call for."""

import asyncio
import gc
from contextvars import Context
from typing import Any

set_running_loop = asyncio._set_running_loop
"""Makes this thread seem to run another loop, or none. Every third-party event loop depends on it too."""


def contexts_of(task: asyncio.Task[Any] | None) -> list[Context]:
    """Before Python 3.12 only its referents tell: its own context comes first, then that of a waiter."""
    if get_context := getattr(task, "get_context", None):
        return [get_context()]
    return [each for each in gc.get_referents(task) if isinstance(each, Context)][:1]


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
