"""The same calls for `def` handlers and other threads. Each blocks its thread, never the event loop."""

import threading

from supervisor.cluster.errors import NotAttached
from supervisor.cluster.in_worker import questions, topics
from supervisor.cluster.in_worker.arguments import checked_name
from supervisor.cluster.in_worker.current import current_link
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.in_worker.locks import DEFAULT_TIMEOUT, BaseSemaphore, Hold
from supervisor.cluster.in_worker.state import SharedState
from supervisor.cluster.in_worker.threads import BlockingState, waited_for
from supervisor.system.asyncio_internals import running_loop

__all__ = ["ask", "lock", "publish", "semaphore", "state"]


def _link_for_thread() -> Link:
    link = current_link()
    if running_loop():
        raise RuntimeError("cluster.blocking would stall this event loop: await the call in cluster instead")
    if threading.get_ident() == link.thread:
        raise NotAttached("the worker's event loop is not running: move this call from import to lifespan")
    return link


class BlockingSemaphore(BaseSemaphore):
    """A thread cannot be interrupted: it learns of a lost lease from `Hold.lost`, or when it leaves."""

    def __enter__(self) -> Hold:
        return waited_for(self._acquire, _link_for_thread)(threading.get_ident())

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        waited_for(self._release, _link_for_thread)(threading.get_ident(), error)


def lock(name: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> BlockingSemaphore:
    return BlockingSemaphore("lock", checked_name(name, "name"), 1, timeout)


def semaphore(name: str, limit: int, *, timeout: float | None = DEFAULT_TIMEOUT) -> BlockingSemaphore:
    return BlockingSemaphore("semaphore", checked_name(name, "name"), limit, timeout)


state = BlockingState(SharedState(current_link), _link_for_thread)
publish = waited_for(topics.publish, _link_for_thread)
ask = waited_for(questions.ask, _link_for_thread)
