"""Lets a thread make a call on a link's loop and wait for it, and gives a link a thread of its own."""

import asyncio
import concurrent.futures
import functools
import threading
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any

from supervisor.cluster.errors import OutcomeUnknown, Unavailable
from supervisor.cluster.in_worker.link import Link
from supervisor.cluster.in_worker.state import SharedState


def waited_for[**P, T](
    function: Callable[P, Coroutine[Any, Any, T]], find_link: Callable[[], Link]
) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if (link := find_link()).closed:
            raise Unavailable("the connection to the shared state has closed")
        future = asyncio.run_coroutine_threadsafe(function(*arguments, **options), link.loop)
        # A loop that has stopped would leave this thread waiting, and the process unable to exit.
        while not (future.done() or link.closed):
            concurrent.futures.wait([future], timeout=1)
        if future.done() and not future.cancelled():
            return future.result()
        raise OutcomeUnknown("the connection to the shared state closed before the reply")

    return call


class LinkThread:
    """Opens a link on a new thread, where it serves every other thread and loop until `close`."""

    def __init__(self, name: str, opening: AbstractAsyncContextManager[Link]) -> None:
        opened: concurrent.futures.Future[Link] = concurrent.futures.Future()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._hold(opening, opened)], name=name, daemon=True
        )
        self._thread.start()
        self.link = opened.result()

    def close(self) -> None:
        self.link.loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _hold(
        self, opening: AbstractAsyncContextManager[Link], opened: concurrent.futures.Future[Link]
    ) -> None:
        try:
            async with opening as link:
                opened.set_result(link)
                await self._closing.wait()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)


class BlockingState:
    """The calls of `cluster.state`, without `await`."""

    def __init__(self, state: SharedState, find_link: Callable[[], Link]) -> None:
        self.get = waited_for(state.get, find_link)
        self.get_many = waited_for(state.get_many, find_link)
        self.set = waited_for(state.set, find_link)
        self.set_many = waited_for(state.set_many, find_link)
        self.set_if_absent = waited_for(state.set_if_absent, find_link)
        self.compare_and_set = waited_for(state.compare_and_set, find_link)
        self.incr = waited_for(state.incr, find_link)
        self.delete = waited_for(state.delete, find_link)
        self.delete_many = waited_for(state.delete_many, find_link)
        self.keys = waited_for(state.keys, find_link)
