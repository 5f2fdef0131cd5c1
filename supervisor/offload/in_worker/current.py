"""Where `offload.run` sends its calls."""

import asyncio
import inspect
import io
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from supervisor.offload.errors import OffloadError
from supervisor.offload.in_worker.jobs import Call
from supervisor.offload.in_worker.pickling import Packing, unpack
from supervisor.system import shared_memory

Runner = Callable[[Call], Awaitable[Any]]

_runner: Runner | None = None


def current_runner() -> Runner:
    if _runner is None:
        raise OffloadError(
            "offload.run works only in a worker: serve the app with `supervisor run`. "
            "In tests, wrap the calls in `with offload.local():`"
        )
    return _runner


def install(runner: Runner | None) -> None:
    global _runner
    _runner = runner


async def run_in_thread(call: Call) -> Any:
    """Arguments and results are copied, as they are for the pool, so that the two behave alike."""
    function, arguments, keywords = _copy(call)
    result = await asyncio.to_thread(function, *arguments, **keywords)
    return _copy(await result if inspect.isawaitable(result) else result)


def _copy(value: object) -> Any:
    packing = Packing(value)
    if not packing.sections:
        return unpack(b"".join(packing.pieces), (), packing.descriptors)
    packing.descriptors.append(memory := shared_memory.create("job"))
    packing.fill(io.FileIO(memory, "w", closefd=False))
    return unpack(b"", tuple(packing.sections), packing.descriptors)


@contextmanager
def local() -> Iterator[None]:
    """For an app's own tests: within the block, `offload.run` uses a thread of this process."""
    previous = _runner
    install(run_in_thread)
    try:
        yield
    finally:
        install(previous)


os.register_at_fork(after_in_child=lambda: install(None))
