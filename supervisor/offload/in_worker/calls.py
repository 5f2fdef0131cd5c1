"""`offload.run` and `offload.partition`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from time import monotonic
from typing import Any, TypeVar, overload

from supervisor.offload.in_worker.current import current_runner

_T = TypeVar("_T")


@overload
async def run(
    function: Callable[..., Awaitable[_T]], /, *arguments: Any, timeout: float | None = None, **keywords: Any
) -> _T: ...
@overload
async def run(
    function: Callable[..., _T], /, *arguments: Any, timeout: float | None = None, **keywords: Any
) -> _T: ...
async def run(
    function: Callable[..., Any], /, *arguments: Any, timeout: float | None = None, **keywords: Any
) -> Any:
    """Call a module-level function in the pool, and return its result or raise its exception.

    A timeout, which includes the wait in the queue, or a cancellation stops the job too.
    """
    running = current_runner()((function, arguments, keywords))
    if timeout is None:
        return await running
    async with asyncio.timeout(timeout):
        return await running


async def partition(items: Iterable[_T], budget: float = 0.002) -> AsyncIterator[_T]:
    """Yield the items, and give the event loop a turn whenever `budget` seconds have gone into them."""
    due = monotonic() + budget
    for item in items:
        yield item
        if monotonic() >= due:
            # A request that has arrived needs three turns: to be accepted, to be read and to run.
            for _ in range(3):
                await asyncio.sleep(0)
            due = monotonic() + budget
