"""What an app calls: `offload.run`, `offload.partition` and `offload.local`."""

import asyncio
import inspect
import io
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, overload

from supervisor.offload.errors import OffloadError
from supervisor.offload.in_worker.jobs import Call
from supervisor.offload.in_worker.pickling import Packing, unpack
from supervisor.system import shared_memory

Runner = Callable[[Call], Awaitable[Any]]

_runner: Runner | None = None


@overload
async def run[T](
    function: Callable[..., Awaitable[T]], /, *arguments: Any, timeout: float | None = None, **keywords: Any
) -> T: ...
@overload
async def run[T](
    function: Callable[..., T], /, *arguments: Any, timeout: float | None = None, **keywords: Any
) -> T: ...
async def run(
    function: Callable[..., Any], /, *arguments: Any, timeout: float | None = None, **keywords: Any
) -> Any:
    """Call a module-level function in the pool, and return its result or raise its exception.

    A timeout, which includes the wait in the queue, or a cancellation stops the job too.
    """
    if _runner is None:
        raise OffloadError(
            "offload.run works only in a worker: serve the app with `supervisor run`. "
            "In tests, wrap the calls in `with offload.local():`"
        )
    running = _runner((function, arguments, keywords))
    if timeout is None:
        return await running
    async with asyncio.timeout(timeout):
        return await running


async def partition[T](items: Iterable[T], budget: float = 0.002) -> AsyncIterator[T]:
    """Yield the items, and give the event loop a turn whenever `budget` seconds have gone into them."""
    due = monotonic() + budget
    for item in items:
        yield item
        if monotonic() >= due:
            # A request that has arrived needs three turns: to be accepted, to be read and to run.
            for _ in range(3):
                await asyncio.sleep(0)
            due = monotonic() + budget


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
