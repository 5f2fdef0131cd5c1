"""`cluster.once` and `cluster.singleton`."""

import asyncio
import contextvars
import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self

from supervisor.cluster.errors import ClusterError, OnceFailed, describe
from supervisor.cluster.in_worker.arguments import checked_name
from supervisor.cluster.in_worker.current import current_link
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.in_worker.locks import Semaphore
from supervisor.cluster.messages import ReadNote, WriteNote, next_id

_SUCCESS = ""
_UNFINISHED = "the worker that ran it died or was stopped"
_SHORTEST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0

_log = logging.getLogger("supervisor.cluster")


async def once(
    name: str, function: Callable[[], object], *, version: str | None = None, timeout: float | None = 600.0
) -> bool:
    """Run `function` in one worker per release, or per `version`, while the others wait for it.

    Says whether it ran here. After a failure, those who waited get OnceFailed and the next call tries again.
    A function that is not async runs in a thread.
    """
    link, name = current_link(), checked_name(name, "name")
    if version is None and link.redis:
        raise ValueError(
            f"with --state, cluster.once({name!r}, ...) needs version=, such as the schema's revision or the "
            "commit: machines do not share release numbers"
        )
    per_release = version is None
    scope = f"release {link.release}" if version is None else f"version {checked_name(version, 'version')!r}"
    run = f"{name} ({scope})"

    def read() -> Awaitable[str | None]:
        return link.call(ReadNote(next_id(), run, per_release))

    def write(failure: str) -> Awaitable[None]:
        return link.call(WriteNote(next_id(), run, per_release, failure))

    if await read() == _SUCCESS:
        return False
    async with Semaphore("once", run, 1, timeout) as turn:
        if (note := await read()) == _SUCCESS:
            return False
        if turn.waited:
            raise OnceFailed(f"once {run} failed: {note or _UNFINISHED}")
        await write(_UNFINISHED)
        try:
            # Releases can overlap, and their migrations must not.
            async with Semaphore("any run of once", name, 1, timeout):
                await _call(function)
        except Exception as error:
            with suppress(ClusterError):
                await write(describe(error))
            raise
        await write(_SUCCESS)
    return True


async def _call(function: Callable[[], object]) -> None:
    if inspect.iscoroutinefunction(function):
        result: object = function()
    else:
        # On the loop, a long migration would stop the renewal of its own lease.
        running = asyncio.get_running_loop().run_in_executor(None, contextvars.copy_context().run, function)
        try:
            result = await asyncio.shield(running)
        finally:
            # A thread cannot be cancelled, and must not outlast the lock.
            while not running.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([running])
    if inspect.isawaitable(result):
        await result


class singleton:
    """Runs `job()` in one of the serving workers that have this block open, with failover."""

    def __init__(self, name: str, job: Callable[[], Awaitable[object]]) -> None:
        if not callable(job):
            raise TypeError(f"the job must be an async function, not {type(job).__name__}: do not call it")
        self.token: int | None = None
        """The fencing token while this worker is the owner."""
        self._name = checked_name(name, "name")
        self._job = job

    async def __aenter__(self) -> Self:
        link = current_link()
        self._is_stopping = False
        self._candidacy = asyncio.create_task(self._stand(link), name=f"singleton {self._name}")
        self._drain = asyncio.create_task(link.draining.wait())
        self._drain.add_done_callback(lambda _: self._stop())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._drain.cancel()
        await asyncio.wait([self._candidacy, self._drain])

    def _stop(self) -> None:
        self._is_stopping = True
        self._candidacy.cancel()

    async def _stand(self, link: Link) -> None:
        await link.serving.wait()
        pause = _SHORTEST_PAUSE
        was_cut_off = False
        while not self._is_stopping and not link.draining.is_set:
            started = None
            try:
                async with Semaphore("singleton", self._name, 1, None) as hold:
                    started, was_cut_off = time.monotonic(), False
                    await self._own(hold.token)
            except Exception as error:
                if started is None and not was_cut_off:
                    _log.warning("Cannot stand for singleton %r, and will keep trying: %s", self._name, error)
                elif started is not None:
                    _log.exception(
                        "Singleton %r stopped here, and will start again in some worker", self._name
                    )
                was_cut_off = started is None
            if started is None or time.monotonic() - started > _LONGEST_PAUSE:
                pause = _SHORTEST_PAUSE
            if not self._is_stopping:
                await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _own(self, token: int) -> None:
        task = asyncio.current_task()
        assert task
        self.token = token
        try:
            await self._job()
            # A job that has finished keeps its place, or every other worker would run it in turn.
            if not task.cancelling():
                await asyncio.Future()
        except asyncio.CancelledError as error:
            if task.cancelling():
                raise
            raise RuntimeError("the job awaited something that was cancelled") from error
        finally:
            self.token = None
