"""The host's connection to the shared state. It runs on a thread of its own, and takes calls from any."""

import asyncio
import concurrent.futures
import functools
import socket
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from supervisor.cluster.errors import Unavailable
from supervisor.cluster.link import Link
from supervisor.cluster.remote import connect
from supervisor.cluster.topics import publish_on
from supervisor.cluster.values import State

P = ParamSpec("P")
T = TypeVar("T")


class Shared:
    def __init__(self, control: socket.socket) -> None:
        opened: concurrent.futures.Future[Link] = concurrent.futures.Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._hold(control, opened)], name="supervisor state", daemon=True
        )
        self._thread.start()
        self._link = opened.result()
        self.state = State(lambda: self._link)
        self.blocking_state = BlockingState(self.state, self)

    async def publish(self, topic: str, message: object, *, type: Any = None) -> None:
        await publish_on(self._link, topic, message, type)

    def blocking(self, function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*arguments: P.args, **options: P.kwargs) -> T:
            if not self._link.closed:
                future = asyncio.run_coroutine_threadsafe(function(*arguments, **options), self._link.loop)
                # A loop that has stopped would leave this thread waiting.
                while not future.done() and self._thread.is_alive():
                    concurrent.futures.wait([future], timeout=1)
                if future.done() and not future.cancelled():
                    return future.result()
            raise Unavailable("the connection to the shared state has closed")

        return call

    def close(self) -> None:
        self._link.loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _hold(self, control: socket.socket, opened: concurrent.futures.Future[Link]) -> None:
        self._closing = asyncio.Event()
        try:
            async with connect(control) as link:
                opened.set_result(link)
                await self._closing.wait()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)


class BlockingState:
    """The calls of `cluster.state`, without `await`."""

    def __init__(self, state: State, shared: Shared) -> None:
        self.get = shared.blocking(state.get)
        self.get_many = shared.blocking(state.get_many)
        self.set = shared.blocking(state.set)
        self.set_many = shared.blocking(state.set_many)
        self.set_if_absent = shared.blocking(state.set_if_absent)
        self.compare_and_set = shared.blocking(state.compare_and_set)
        self.incr = shared.blocking(state.incr)
        self.delete = shared.blocking(state.delete)
        self.delete_many = shared.blocking(state.delete_many)
        self.keys = shared.blocking(state.keys)
