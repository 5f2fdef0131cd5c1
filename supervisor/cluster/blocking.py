"""The same calls for `def` handlers and other threads. Each blocks its thread, never the event loop."""

import asyncio
import concurrent.futures
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from supervisor.cluster import questions, topics
from supervisor.cluster.arguments import checked_name
from supervisor.cluster.current import current_link
from supervisor.cluster.errors import NotAttached, OutcomeUnknown, Unavailable
from supervisor.cluster.locks import DEFAULT_TIMEOUT, BaseSemaphore, Hold
from supervisor.cluster.values import State

__all__ = ["ask", "lock", "publish", "semaphore", "state"]

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        link = current_link()
        if asyncio._get_running_loop():
            raise RuntimeError(
                "cluster.blocking would stall this event loop: await the call in cluster instead"
            )
        if threading.get_ident() == link.thread:
            raise NotAttached(
                "the worker's event loop is not running: move this call from import to lifespan"
            )
        if not link.closed:
            future = asyncio.run_coroutine_threadsafe(function(*arguments, **options), link.loop)
            # A loop that has stopped would leave this thread waiting, and the process unable to exit.
            while not (future.done() or link.closed):
                concurrent.futures.wait([future], timeout=1)
            if future.done() and not future.cancelled():
                return future.result()
            raise OutcomeUnknown("the connection to the shared state closed before the reply")
        raise Unavailable("the connection to the shared state has closed")

    return call


class BlockingState:
    def __init__(self, state: State) -> None:
        self.get = _blocking(state.get)
        self.get_many = _blocking(state.get_many)
        self.set = _blocking(state.set)
        self.set_many = _blocking(state.set_many)
        self.set_if_absent = _blocking(state.set_if_absent)
        self.compare_and_set = _blocking(state.compare_and_set)
        self.incr = _blocking(state.incr)
        self.delete = _blocking(state.delete)
        self.delete_many = _blocking(state.delete_many)
        self.keys = _blocking(state.keys)


class BlockingSemaphore(BaseSemaphore):
    """A thread cannot be interrupted: it learns of a lost lease from `Hold.lost`, or when it leaves."""

    def __enter__(self) -> Hold:
        return _blocking(self._acquire)(threading.get_ident())

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _blocking(self._release)(threading.get_ident(), error)


def lock(name: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> BlockingSemaphore:
    return BlockingSemaphore("lock", checked_name(name, "name"), 1, timeout)


def semaphore(name: str, limit: int, *, timeout: float | None = DEFAULT_TIMEOUT) -> BlockingSemaphore:
    return BlockingSemaphore("semaphore", checked_name(name, "name"), limit, timeout)


state = BlockingState(State(current_link))
publish = _blocking(topics.publish)
ask = _blocking(questions.ask)
